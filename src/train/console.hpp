#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <ostream>
#include <string>

#include "base/progress.hpp"

namespace tilewise {

enum class ProgressStyle : std::uint8_t { bar, lines, none };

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
  /// Likewise for the fraction of some work that is done.
  void show(const std::string& title, double done);
  void notice(const std::string& text) const;

  /// Those that are set replace the streams.
  std::function<void(const std::string&)> on_line;
  std::function<void(const std::string&)> on_notice;
  std::function<void(const Progress&)> on_progress;
  std::function<void(const std::string&, double)> on_fraction;

 private:
  void erase_bar();
  bool is_due(bool is_last);
  void draw(const std::string& text, bool stays);

  std::ostream* stream_;
  ProgressStyle style_;
  bool has_bar_ = false;
  std::chrono::steady_clock::time_point shown_ = std::chrono::steady_clock::now();
  /// The work whose fraction was shown last, and when it began.
  std::pair<std::string, std::chrono::steady_clock::time_point> work_;
};

}  // namespace tilewise
