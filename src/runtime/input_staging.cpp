#include "runtime/input_staging.hpp"

#include "device/toolkit.hpp"

namespace tilewise {

using gpu::Stream;

InputStaging::InputStaging(gpu::Driver& driver) : driver_(driver), taken_(driver.event()) {
  for (Buffer& buffer : buffers_) buffer.sent = driver.event();
}

void InputStaging::reserve(Index bytes) {
  if (bytes <= bytes_) return;
  arrived_.reset();
  for (Buffer& buffer : buffers_) {
    buffer.pinned.reset();
    buffer.pinned = allocate_pinned(driver_, bytes);
  }
  arrived_ = allocate(driver_, bytes);
  bytes_ = bytes;
  ++ticket_;
}

Index InputStaging::send(Index bytes, const std::function<void(std::byte*)>& write) {
  const Buffer& buffer = buffers_[++ticket_ % 2];
  buffer.sent->wait();
  write(buffer.pinned.get());
  taken_->hold(Stream::input);
  driver_.copy(Stream::input, arrived_.get(), buffer.pinned.get(), bytes);
  buffer.sent->mark(Stream::input);
  return ticket_;
}

void InputStaging::receive(const std::function<void(const std::byte*)>& take) {
  buffers_[ticket_ % 2].sent->hold(Stream::compute);
  take(arrived_.get());
  taken_->mark(Stream::compute);
}

}  // namespace tilewise
