#include "base/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "base/error.hpp"

namespace tilewise {
namespace {

[[noreturn]] void reject_writing(const std::string& path) {
  reject("cannot write '{}': {}. Choose another path.", path, std::strerror(errno));
}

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
          {static_cast<const std::byte*>(mapped), size}};
}

void require_writable(const std::string& path) {
  std::error_code ignored;
  const bool existed = std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
  if (!std::ofstream(path, std::ios::app)) reject_writing(path);
  if (!existed) std::filesystem::remove(path);
}

void write_file(const std::string& path, std::string_view contents) {
  std::ofstream file(path, std::ios::binary);
  if (!(file << contents << std::flush)) reject_writing(path);
}

}  // namespace tilewise
