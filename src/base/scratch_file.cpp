#include "base/scratch_file.hpp"

#include <fcntl.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "base/error.hpp"
#include "base/tasks.hpp"
#include "base/text.hpp"

namespace tilewise {
namespace {

constexpr Index scratch_stripe = Index{2} << 20;
constexpr Index most_scratch_files = 8;

}  // namespace

// It delegates, so that the destructor runs if it throws.
ScratchFile::ScratchFile(Index bytes) : ScratchFile() {
  const char* named = std::getenv("TMPDIR");
  folder_ = named != nullptr && *named != 0 ? named : "/var/tmp";
  bytes_ = bytes;
  const Index stripes = ceil_div(bytes, scratch_stripe);
  const Index files = std::min(stripes, most_scratch_files);
  for (Index i = 0; i < files; ++i) {
    std::string path = folder_ + "/tilewise-XXXXXX";
    const int descriptor = mkostemp(path.data(), O_CLOEXEC);
    if (descriptor < 0) fail(errno);
    descriptors_.push_back(descriptor);
    unlink(path.c_str());
    const Index size = std::min(ceil_div(stripes - i, files) * scratch_stripe, bytes);
    // Where space cannot be reserved, a later write reports the full disk.
    if (fallocate(descriptor, 0, 0, size) != 0 && errno != EOPNOTSUPP) fail(errno);
  }
}

ScratchFile::~ScratchFile() {
  for (const int descriptor : descriptors_) close(descriptor);
}

void ScratchFile::fail(int cause) const {
  give_up(
      "cannot keep {} of scratch data in '{}': {}. Free some space, or set TMPDIR to another "
      "disk.",
      format_bytes(bytes_), folder_, std::strerror(cause));
}

template <class Byte, class Transfer>
void ScratchFile::transfer(Index offset, std::span<Byte> bytes, Transfer some) const {
  const Index end = offset + std::ssize(bytes);
  ensure(end <= bytes_, "a transfer passes the end of its scratch file");
  if (bytes.empty()) return;
  const Index files = std::ssize(descriptors_);
  const Index first = offset / scratch_stripe;
  share_tasks(ceil_div(end, scratch_stripe) - first, [&](Index task) {
    const Index stripe = first + task;
    const Index stop = std::min(end, (stripe + 1) * scratch_stripe);
    for (Index at = std::max(offset, stripe * scratch_stripe); at < stop;) {
      const Index done = some(descriptors_[stripe % files], &bytes[at - offset], stop - at,
                              stripe / files * scratch_stripe + at % scratch_stripe);
      if (done < 0 && errno == EINTR) continue;
      if (done <= 0) fail(done < 0 ? errno : EIO);
      at += done;
    }
  });
}

void ScratchFile::read(Index offset, std::span<std::byte> target) const {
  transfer(offset, target, pread);
}

void ScratchFile::write(Index offset, std::span<const std::byte> bytes) const {
  transfer(offset, bytes, pwrite);
}

}  // namespace tilewise
