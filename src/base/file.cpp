#include "base/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>

#include "base/error.hpp"

namespace tilewise {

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

}  // namespace tilewise
