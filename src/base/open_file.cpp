#include "base/open_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include "base/error.hpp"

namespace tilewise {

namespace {

[[noreturn]] void fail_to_write(const std::string& path) {
  give_up("cannot write '{}': {}.", path, std::strerror(errno));
}

[[noreturn]] void fail_to_read(const std::string& path) {
  reject("cannot read '{}': {}.", path, std::strerror(errno));
}

[[noreturn]] void reject_truncated(const std::string& path) {
  reject("'{}' is truncated. Copy or write it again.", path);
}

}  // namespace

OpenFile::OpenFile(std::string path, Access access)
    : path_(std::move(path)),
      descriptor_(open(
          path_.c_str(),
          O_CLOEXEC | (access == Access::read ? O_RDONLY | O_NONBLOCK : O_RDWR | O_CREAT), 0666)) {
  if (descriptor_ >= 0) return;
  if (access == Access::write) fail_to_write(path_);
  reject("cannot read '{}': {}. Check the path; a relative one starts at the working directory.",
         path_, std::strerror(errno));
}

OpenFile::~OpenFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

Index OpenFile::size() const {
  struct stat facts = {};
  if (fstat(descriptor_, &facts) != 0) fail_to_read(path_);
  return facts.st_size;
}

void OpenFile::read(Index offset, std::span<std::byte> target) const {
  while (!target.empty()) {
    const Index got = pread(descriptor_, target.data(), target.size(), offset);
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) fail_to_read(path_);
    if (got == 0) reject_truncated(path_);
    target = target.subspan(got);
    offset += got;
  }
}

std::string OpenFile::read(Index offset, Index count) const {
  if (offset < 0 || count < 0 || count > size() - offset) reject_truncated(path_);
  std::string text(count, '\0');
  read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

void OpenFile::write(Index offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const Index put = pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (put < 0 && errno == EINTR) continue;
    if (put < 0) fail_to_write(path_);
    bytes = bytes.subspan(put);
    offset += put;
  }
}

void OpenFile::sync() const {
  // Some file systems return EINVAL for a folder.
  if (fsync(descriptor_) != 0 && errno != EINVAL) fail_to_write(path_);
}

void OpenFile::finish() {
  sync();
  if (close(std::exchange(descriptor_, -1)) != 0) fail_to_write(path_);
}

bool OpenFile::is_linked() const {
  struct stat own = {};
  struct stat named = {};
  return fstat(descriptor_, &own) == 0 && stat(path_.c_str(), &named) == 0 &&
         own.st_ino == named.st_ino;
}

bool OpenFile::try_lock() const {
  return flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

void write_durably(const std::string& path, std::string_view contents) {
  OpenFile file(path, OpenFile::Access::write);
  file.write(0, contents);
  file.finish();
}

void sync_folder(const std::string& path) { OpenFile(path.empty() ? "." : path).sync(); }

void make_folder(const std::string& path) {
  // An NFS client caches failed lookups. mkdir asks the server, and stat does not.
  std::filesystem::path above;
  for (const std::filesystem::path& name : std::filesystem::path(path)) {
    above /= name;
    if (mkdir(above.c_str(), 0777) == 0) continue;
    const int cause = errno == EEXIST ? ENOTDIR : errno;
    if (std::error_code ignored; !std::filesystem::is_directory(above, ignored))
      reject("cannot make the folder '{}': {}. Choose another path.", path, std::strerror(cause));
  }
}

}  // namespace tilewise
