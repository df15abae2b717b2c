#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string_view>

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
  return reduction == Reduction::sum ? a + b : std::max(a, b);
}

}  // namespace tilewise
