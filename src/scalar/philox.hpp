#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <string_view>

#include "base/shape.hpp"

namespace tilewise {

#include "scalar/philox.inc"

/// `uniform` is on the open interval (0, 1); `normal` is the standard normal.
enum class Variate : std::uint8_t { uniform, normal };

/// Random numbers that depend on a key, a step and an index alone, never on a rank or a thread.
struct RandomStream {
  std::uint64_t key = 0;

  /// An independent stream for each name.
  constexpr RandomStream named(std::string_view name) const {
    RandomStream stream{bits(-1, static_cast<Index>(name.size()))};
    for (const char letter : name) stream = {stream.bits(-2, static_cast<unsigned char>(letter))};
    return stream;
  }

  constexpr std::uint64_t bits(Index step, Index index) const {
    const PhiloxBlock block = philox_at(key, step, index);
    return std::uint64_t{block.words[0]} << 32 | block.words[1];
  }

  /// Writes the numbers with indices in [first, first + count).
  template <class T>
  void fill(Variate variate, Index step, Index first, Index count, T* out) const {
    for (Index group = first / 4; group * 4 < first + count; ++group) {
      const std::array<double, 4> numbers = convert(variate, philox_at(key, step, group));
      for (Index lane = 0; lane < 4; ++lane) {
        const Index at = group * 4 + lane - first;
        if (0 <= at && at < count) out[at] = static_cast<T>(numbers[lane]);
      }
    }
  }

 private:
  static std::array<double, 4> convert(Variate variate, const PhiloxBlock& block) {
    std::array<double, 4> numbers{};
    if (variate == Variate::uniform) {
      for (int i = 0; i < 4; ++i) numbers[i] = uniform_variate(block.words[i]);
      return numbers;
    }
    for (int i = 0; i < 4; i += 2) {
      const auto [radius, angle] = normal_variates(block.words[i], block.words[i + 1]);
      numbers[i] = radius * std::cos(angle);
      numbers[i + 1] = radius * std::sin(angle);
    }
    return numbers;
  }
};

}  // namespace tilewise
