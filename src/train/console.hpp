#pragma once

#include <chrono>
#include <cstdint>
#include <ostream>
#include <string>

#include "base/shape.hpp"

namespace tilewise {

enum class ProgressStyle : std::uint8_t { bar, lines, none };

/// Where training stands after a step. Epochs and steps count from 1, and steps within the epoch.
struct Progress {
  Index epoch;
  Index epochs;
  Index step;
  Index steps;
  /// The mean objective of the epoch so far.
  double loss;
  double samples_per_second;
  double seconds_left;
};

/// What a run prints. Only the first rank has a stream.
class Console {
 public:
  Console(std::ostream* stream, ProgressStyle style) : stream_(stream), style_(style) {}
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  ~Console() { erase_bar(); }

  void line(const std::string& text);
  /// Redraws the bar ten times a second, or prints a line every ten. An epoch's last step stays.
  void show(const Progress& progress);

 private:
  void erase_bar();

  std::ostream* stream_;
  ProgressStyle style_;
  bool has_bar_ = false;
  std::chrono::steady_clock::time_point shown_ = std::chrono::steady_clock::now();
};

}  // namespace tilewise
