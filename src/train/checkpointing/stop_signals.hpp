#pragma once

#include <sys/types.h>

#include <atomic>
#include <chrono>
#include <string_view>
#include <thread>
#include <vector>

namespace tilewise {

/// Catches the signals that ask a run to save and stop. Open MPI's launcher kills its ranks a
/// quarter of a second after it sends SIGTERM, so it is suspended until the run has saved.
class StopSignals {
 public:
  /// A process has one at a time.
  StopSignals();
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  ~StopSignals();

  /// The number of the latest, or 0.
  static int caught();
  /// Adopts a signal that another rank has caught, and returns its name.
  static std::string_view adopt(int number);

  /// The launcher stays suspended for at most this long after a signal.
  void allow(std::chrono::duration<double> time) { allowed_seconds_ = time.count(); }

 private:
  void watch(const std::vector<pid_t>& processes) const;

  std::atomic<double> allowed_seconds_ = 0;
  std::atomic<bool> has_ended_ = false;
  std::thread watcher_;
};

}  // namespace tilewise
