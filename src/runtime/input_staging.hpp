#pragma once

#include "device/driver.hpp"

namespace tilewise {

/// Double-buffers a rank's inputs to its GPU. The host fills two pinned buffers in turn, and a
/// separate stream copies them, so that one run's transfer overlaps with the run before.
class InputStaging {
 public:
  explicit InputStaging(gpu::Driver& driver);
  InputStaging(const InputStaging&) = delete;
  InputStaging& operator=(const InputStaging&) = delete;
  ~InputStaging() = default;

  /// Growing loses the contents.
  void reserve(Index bytes);
  Index bytes() const { return bytes_; }

  /// `write` fills so many bytes on the host. Returns a ticket, which is never 0.
  Index send(Index bytes, const std::function<void(std::byte*)>& write);
  /// True until anything else is sent.
  bool holds(Index ticket) const { return ticket != 0 && ticket == ticket_; }
  /// `take` starts copies out of what was last sent, on the compute stream.
  void receive(const std::function<void(const std::byte*)>& take);

 private:
  struct Buffer {
    Memory pinned;
    std::unique_ptr<gpu::Event> sent;
  };

  gpu::Driver& driver_;
  std::array<Buffer, 2> buffers_;
  Memory arrived_;
  std::unique_ptr<gpu::Event> taken_;
  Index bytes_ = 0;
  Index ticket_ = 0;
};

}  // namespace tilewise
