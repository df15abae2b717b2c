#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string_view>
#include <type_traits>

namespace tilewise {

enum class Reduction : std::uint8_t { sum, max };

constexpr std::string_view name_of(Reduction reduction) {
  return reduction == Reduction::sum ? "sum" : "max";
}

/// The result of reducing no entries.
constexpr double identity_of(Reduction reduction) {
  return reduction == Reduction::sum ? 0 : -std::numeric_limits<double>::infinity();
}

template <class T> constexpr T combine(Reduction reduction, T a, T b) {
  if (reduction == Reduction::max) return std::max(a, b);
  if constexpr (std::is_integral_v<T>) {
    // Only unsigned sums wrap.
    return static_cast<T>(static_cast<std::uint64_t>(a) + static_cast<std::uint64_t>(b));
  } else {
    return a + b;
  }
}

}  // namespace tilewise
