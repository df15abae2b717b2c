#pragma once

#include <unistd.h>

#include <span>
#include <string>

#include "base/shape.hpp"

namespace tilewise {

/// Disk space in `TMPDIR`, or else in /var/tmp. It has no name, so it is freed when the process
/// ends, however that happens. Any thread may read and write it.
class ScratchFile {
 public:
  /// Reserves the space, and throws if the disk lacks it.
  explicit ScratchFile(Index bytes);
  ScratchFile(const ScratchFile&) = delete;
  ScratchFile& operator=(const ScratchFile&) = delete;
  ~ScratchFile();

  void read(Index offset, std::span<std::byte> target) const;
  void write(Index offset, std::span<const std::byte> bytes) const;
  /// True in a forked process, whose writes would change its parent's data.
  bool is_inherited() const { return process_ != getpid(); }

 private:
  ScratchFile() = default;

  template <class Byte, class Transfer>
  void transfer(Index offset, std::span<Byte> bytes, Transfer some) const;
  [[noreturn]] void fail(int cause) const;

  std::string folder_;
  Index bytes_ = 0;
  pid_t process_ = getpid();
  /// Stripes go to these files in turn, since file systems let only one thread write to a file.
  std::vector<int> descriptors_;
};

}  // namespace tilewise
