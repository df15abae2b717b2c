// Counter-based random numbers. Shared by the host and the GPU, so no includes and no guard.

struct PhiloxBlock {
  unsigned words[4];
};

/// Philox4x32-10: 128 random bits for each counter and key.
constexpr PhiloxBlock philox(PhiloxBlock counter, unsigned long long key) {
  auto key_low = static_cast<unsigned>(key);
  auto key_high = static_cast<unsigned>(key >> 32);
  for (int round = 0; round < 10; ++round) {
    const unsigned long long a = 0xD2511F53ULL * counter.words[0];
    const unsigned long long b = 0xCD9E8D57ULL * counter.words[2];
    counter = {
        {static_cast<unsigned>(b >> 32) ^ counter.words[1] ^ key_low, static_cast<unsigned>(b),
         static_cast<unsigned>(a >> 32) ^ counter.words[3] ^ key_high, static_cast<unsigned>(a)}};
    key_low += 0x9E3779B9;
    key_high += 0xBB67AE85;
  }
  return counter;
}

constexpr PhiloxBlock philox_at(unsigned long long key, Index step, Index index) {
  return philox({{static_cast<unsigned>(index), static_cast<unsigned>(index >> 32),
                  static_cast<unsigned>(step), static_cast<unsigned>(step >> 32)}},
                key);
}

/// On (0, 1), and exact in float, so that a comparison gives the same result in every type.
constexpr double uniform_variate(unsigned word) { return ((word >> 9) + 0.5) * 0x1p-23; }

/// Box-Muller: two words give a point whose Cartesian coordinates are two normal variates.
struct Polar {
  double radius;
  double angle;
};

inline Polar normal_variates(unsigned first, unsigned second) {
  constexpr double turn = 6.283185307179586;
  return {sqrt(-2 * log((first + 0.5) * 0x1p-32)), turn * second * 0x1p-32};
}
