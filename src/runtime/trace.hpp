#pragma once

#include <chrono>

#include "comm/communicator.hpp"
#include "compiler/program.hpp"

namespace tilewise {

/// When each step of one rank's programs ran. The programs must outlive it.
class Trace {
 public:
  using Clock = std::chrono::steady_clock;
  /// Each rank records this many steps, and then stops.
  static constexpr int max_events = 100'000;

  /// Collective: constructing it aligns the ranks' clocks.
  explicit Trace(Communicator& ranks);

  /// The step began at `begin`, and ends now.
  void record(const Program& program, int step, Clock::time_point begin);
  bool is_full() const { return count_of(events_) == max_events; }

  /// All ranks call this. Rank 0 gets all their events in Chrome's trace format, piece by piece.
  void collect(const std::function<void(std::string_view)>& write) const;

 private:
  struct Event {
    const Program* program;
    int step;
    Clock::time_point begin;
    Clock::time_point end;
  };

  std::string own_events() const;

  Communicator& ranks_;
  Clock::time_point start_;
  std::vector<Event> events_;
};

}  // namespace tilewise
