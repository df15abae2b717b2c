#pragma once

#include <source_location>
#include <stdexcept>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace tilewise {

/// Invalid user input. The message names the place, the cause and the remedy.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  throw InputError(fmt::format(format, std::forward<Args>(args)...));
}

/// Throws for a failure that the input did not cause, such as a full disk.
template <class... Args>
[[noreturn]] void give_up(fmt::format_string<Args...> format, Args&&... args) {
  throw std::runtime_error(fmt::format(format, std::forward<Args>(args)...));
}

[[noreturn]] void internal_error(std::string_view what,
                                 std::source_location where = std::source_location::current());

/// Asserts an internal invariant, in every build. Use `reject` for bad input.
inline void ensure(bool holds, std::string_view what,
                   std::source_location where = std::source_location::current()) {
  if (!holds) internal_error(what, where);
}

}  // namespace tilewise
