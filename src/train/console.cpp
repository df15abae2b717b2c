#include "train/console.hpp"

#include <cmath>
#include <iostream>
#include <utility>

#include <fmt/format.h>

namespace tilewise {
namespace {

std::string format_duration(double seconds) {
  const auto whole = static_cast<Index>(std::ceil(seconds));
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

std::string format_progress(const Progress& at, bool with_bar) {
  constexpr Index width = 14;
  const std::string bar =
      fmt::format("[{:<{}}]", std::string(width * at.step / at.steps, '='), width);
  return fmt::format("epoch {}/{} {} {}/{}  loss {:.4g}  {:.{}f} samples/s  {} left", at.epoch,
                     at.epochs, with_bar ? bar : "step", at.step, at.steps, at.loss,
                     at.samples_per_second, at.samples_per_second < 100 ? 2 : 0,
                     format_duration(at.seconds_left));
}

}  // namespace

void Console::erase_bar() {
  if (std::exchange(has_bar_, false)) *stream_ << "\r\033[K" << std::flush;
}

void Console::line(const std::string& text) {
  if (on_line) return on_line(text);
  if (stream_ == nullptr) return;
  erase_bar();
  *stream_ << text << '\n' << std::flush;
}

void Console::notice(const std::string& text) const {
  if (on_notice) return on_notice(text);
  std::cerr << "notice: " + text + "\n";
}

void Console::show(const Progress& progress) {
  using namespace std::chrono_literals;
  if ((stream_ == nullptr && !on_progress) || style_ == ProgressStyle::none) return;
  const bool is_bar = style_ == ProgressStyle::bar;
  const bool is_last = progress.step == progress.steps;
  const auto now = std::chrono::steady_clock::now();
  if (!is_last && now - shown_ < (is_bar ? 100ms : 10s)) return;
  shown_ = now;
  if (on_progress) return on_progress(progress);
  if (is_last || !is_bar) {
    line(format_progress(progress, is_bar));
    return;
  }
  // Wrapping is off while the bar is drawn, so a narrow terminal truncates it.
  *stream_ << "\r\033[?7l" << format_progress(progress, true) << "\033[K\033[?7h" << std::flush;
  has_bar_ = true;
}

}  // namespace tilewise
