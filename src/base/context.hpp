#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/error.hpp"

namespace tilewise {

/// Runs `body`, and prefixes the message of any `InputError` with `place`.
template <class Body> decltype(auto) in_context(std::string_view place, Body&& body) {
  try {
    return body();
  } catch (const InputError& error) {
    reject("{}: {}", place, error.what());
  }
}

/// Non-fatal warnings for the user, deduplicated.
class Notices {
 public:
  template <class... Args> void add(fmt::format_string<Args...> format, Args&&... args) {
    std::string text = fmt::format(format, std::forward<Args>(args)...);
    if (std::ranges::count(lines_, text) == 0) lines_.push_back(std::move(text));
  }
  /// Returns the notices added since the last call.
  std::span<const std::string> take_new() {
    return std::span(lines_).subspan(std::exchange(taken_, lines_.size()));
  }

 private:
  std::vector<std::string> lines_;
  std::size_t taken_ = 0;
};

}  // namespace tilewise
