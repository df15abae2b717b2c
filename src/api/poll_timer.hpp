#pragma once

#include <chrono>

#include "api/request.hpp"

namespace tilewise {

/// Calls a listener's `poll`, though not so often that short steps would wait for it.
class PollTimer {
 public:
  explicit PollTimer(const Listener& listener) : listener_(listener) {}

  void beat() {
    const auto now = std::chrono::steady_clock::now();
    if (!listener_.poll || now - last_ < std::chrono::milliseconds(50)) return;
    last_ = now;
    listener_.poll();
  }

 private:
  const Listener& listener_;
  std::chrono::steady_clock::time_point last_;
};

}  // namespace tilewise
