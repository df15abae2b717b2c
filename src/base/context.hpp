#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/error.hpp"

namespace tilewise {

/// Runs `body`, and puts `place` in front of any complaint about the input.
template <class Body> decltype(auto) in_context(std::string_view place, Body&& body) {
  try {
    return body();
  } catch (const InputError& error) {
    reject("{}: {}", place, error.what());
  }
}

/// Things that the user should know but that need not stop the run. Each is kept once.
class Notices {
 public:
  template <class... Args> void add(fmt::format_string<Args...> format, Args&&... args) {
    std::string text = fmt::format(format, std::forward<Args>(args)...);
    if (std::ranges::count(lines_, text) == 0) lines_.push_back(std::move(text));
  }
  /// Those that have been added since the last call.
  std::span<const std::string> take_new() {
    return std::span(lines_).subspan(std::exchange(taken_, lines_.size()));
  }

 private:
  std::vector<std::string> lines_;
  std::size_t taken_ = 0;
};

}  // namespace tilewise
