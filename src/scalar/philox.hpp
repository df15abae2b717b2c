#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <string_view>

#include "base/shape.hpp"

namespace tilewise {

using PhiloxBlock = std::array<std::uint32_t, 4>;

/// Philox4x32-10: 128 random bits for each counter and key.
constexpr PhiloxBlock philox(PhiloxBlock counter, std::uint64_t key) {
  auto key_low = static_cast<std::uint32_t>(key);
  auto key_high = static_cast<std::uint32_t>(key >> 32);
  for (int round = 0; round < 10; ++round) {
    const std::uint64_t a = std::uint64_t{0xD2511F53} * counter[0];
    const std::uint64_t b = std::uint64_t{0xCD9E8D57} * counter[2];
    counter = {
        static_cast<std::uint32_t>(b >> 32) ^ counter[1] ^ key_low, static_cast<std::uint32_t>(b),
        static_cast<std::uint32_t>(a >> 32) ^ counter[3] ^ key_high, static_cast<std::uint32_t>(a)};
    key_low += 0x9E3779B9;
    key_high += 0xBB67AE85;
  }
  return counter;
}

/// `uniform` is on (0, 1), without the ends; `normal` has mean 0 and deviation 1.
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

  constexpr PhiloxBlock block(Index step, Index index) const {
    return philox({static_cast<std::uint32_t>(index), static_cast<std::uint32_t>(index >> 32),
                   static_cast<std::uint32_t>(step), static_cast<std::uint32_t>(step >> 32)},
                  key);
  }

  constexpr std::uint64_t bits(Index step, Index index) const {
    const PhiloxBlock words = block(step, index);
    return std::uint64_t{words[0]} << 32 | words[1];
  }

  /// Writes the numbers with indices in [first, first + count).
  template <class T>
  void fill(Variate variate, Index step, Index first, Index count, T* out) const {
    for (Index group = first / 4; group * 4 < first + count; ++group) {
      const std::array<double, 4> numbers = convert(variate, block(step, group));
      for (Index lane = 0; lane < 4; ++lane) {
        const Index at = group * 4 + lane - first;
        if (0 <= at && at < count) out[at] = static_cast<T>(numbers[lane]);
      }
    }
  }

 private:
  static std::array<double, 4> convert(Variate variate, const PhiloxBlock& words) {
    std::array<double, 4> numbers{};
    if (variate == Variate::uniform) {
      // Exact in float, so that a comparison comes out alike in every type.
      for (int i = 0; i < 4; ++i) numbers[i] = ((words[i] >> 9) + 0.5) * 0x1p-23;
      return numbers;
    }
    for (int i = 0; i < 4; i += 2) {
      const double radius = std::sqrt(-2 * std::log((words[i] + 0.5) * 0x1p-32));
      const double angle = 2 * std::numbers::pi * words[i + 1] * 0x1p-32;
      numbers[i] = radius * std::cos(angle);
      numbers[i + 1] = radius * std::sin(angle);
    }
    return numbers;
  }
};

}  // namespace tilewise
