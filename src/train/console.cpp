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

std::string format_bar(double done) {
  constexpr int width = 14;
  return fmt::format("[{:<{}}]", std::string(static_cast<int>(width * done + 1e-9), '='), width);
}

std::string format_progress(const Progress& at, bool with_bar) {
  const std::string bar = format_bar(static_cast<double>(at.step) / static_cast<double>(at.steps));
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

bool Console::is_due(bool is_last) {
  using namespace std::chrono_literals;
  const auto now = std::chrono::steady_clock::now();
  if (style_ == ProgressStyle::none ||
      (!is_last && now - shown_ < (style_ == ProgressStyle::bar ? 100ms : 10s)))
    return false;
  shown_ = now;
  return true;
}

void Console::show(const Progress& progress) {
  const bool is_last = progress.step == progress.steps;
  if ((stream_ == nullptr && !on_progress) || !is_due(is_last)) return;
  if (on_progress) return on_progress(progress);
  draw(format_progress(progress, style_ == ProgressStyle::bar), is_last);
}

void Console::show(const std::string& title, double done) {
  if (on_fraction) return on_fraction(title, done);
  const auto now = std::chrono::steady_clock::now();
  if (work_.first != title) work_ = {title, now};
  if (stream_ == nullptr || done <= 0 || !is_due(false)) return;
  const double seconds = std::chrono::duration<double>(now - work_.second).count();
  draw(fmt::format("{} {}{:.0f}%  {} left", title,
                   style_ == ProgressStyle::bar ? format_bar(done) + " " : "", 100 * done,
                   format_duration(seconds * (1 - done) / done)),
       false);
}

void Console::draw(const std::string& text, bool stays) {
  if (stays || style_ != ProgressStyle::bar) return line(text);
  // Wrapping is off while the bar is drawn, so a narrow terminal truncates it.
  *stream_ << "\r\033[?7l" << text << "\033[K\033[?7h" << std::flush;
  has_bar_ = true;
}

}  // namespace tilewise
