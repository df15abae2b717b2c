#pragma once

#include "device/driver.hpp"

namespace tilewise {

/// The way of a rank's inputs to its GPU. The host fills two pinned buffers in turn, and a stream
/// of its own copies them over, so that one run's inputs travel during the run before.
class Inbox {
 public:
  explicit Inbox(gpu::Driver& driver);
  Inbox(const Inbox&) = delete;
  Inbox& operator=(const Inbox&) = delete;
  ~Inbox() = default;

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
