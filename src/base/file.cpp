#include "base/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "base/error.hpp"

namespace tilewise {
namespace {

[[noreturn]] void reject_writing(const std::string& path) {
  reject("cannot write '{}': {}. Choose another path.", path, std::strerror(errno));
}

/// A file is written beside its target and then renamed. Devices and pipes are written directly.
struct Destination {
  std::string target;
  std::string draft;

  explicit Destination(const std::string& path) : target(path), draft(path) {
    std::error_code problem;
    const std::filesystem::file_status status = std::filesystem::status(path, problem);
    if (std::filesystem::is_regular_file(status)) {
      target = std::filesystem::canonical(path);
    } else if (std::filesystem::exists(status) || path.empty()) {
      return;
    }
    draft = fmt::format("{}.{}.part", target, getpid());
  }
};

}  // namespace

Bytes map_file(const std::string& path) {
  std::error_code problem;
  const std::size_t size = std::filesystem::file_size(path, problem);
  if (problem) {
    reject("cannot read '{}': {}. Check the path; a relative one starts at the working directory.",
           path, problem.message());
  }
  if (size == 0) reject("'{}' is empty. Copy or write it again.", path);
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  void* mapped = file < 0 ? MAP_FAILED : mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  const int cause = errno;
  if (file >= 0) close(file);
  if (mapped == MAP_FAILED) reject("cannot read '{}': {}.", path, std::strerror(cause));
  return {{mapped, [size](void* start) { munmap(start, size); }},
          {static_cast<const std::byte*>(mapped), size},
          true};
}

void release_pages(const Bytes& mapped) {
  const auto* start = static_cast<const std::byte*>(mapped.owner.get());
  madvise(const_cast<std::byte*>(start), mapped.data.data() + mapped.data.size() - start,
          MADV_DONTNEED);
}

void require_writable(const std::string& path) {
  const Destination destination(path);
  std::error_code ignored;
  if (!std::ofstream(destination.draft, std::ios::app)) reject_writing(path);
  if (destination.draft != destination.target) std::filesystem::remove(destination.draft, ignored);
}

void write_file(const std::string& path, std::string_view contents) {
  write_file(path, [&](std::ostream& file) { file << contents; });
}

void write_file(const std::string& path, const std::function<void(std::ostream&)>& produce) {
  const auto [target, draft] = Destination(path);
  std::ofstream file(draft, std::ios::binary);
  produce(file);
  file.close();
  if (!file || (draft != target && std::rename(draft.c_str(), target.c_str()) != 0))
    reject_writing(path);
}

}  // namespace tilewise
