#pragma once

#include <array>
#include <cstddef>

/// The helpers of simd/math.inc that do not depend on the instruction set.
namespace tilewise::cpu {

/// A function on [centre - radius, centre + radius].
struct ChebyshevSeries {
  double centre;
  double radius;
  int float_terms;
  int double_terms;
  std::array<double, 32> coefficients;
};

/// erf(x) / x in terms of x^2, for |x| <= 1.
const ChebyshevSeries& erf_series();
/// erfc(x) e^(x^2) / t in terms of t = 2 / (2 + x), for x in [0.4, 26].
const ChebyshevSeries& erfc_series();

template <double (*function)(double)> double exact_unary(double x, double /*unused*/) {
  return function(x);
}

/// Replaces each `a[i]` by `function(a[i], b[i])`.
template <class T>
[[gnu::noinline]] void apply_by_lane(double (*function)(double, double), T* a, const T* b,
                                     std::size_t lanes) {
  for (std::size_t i = 0; i < lanes; ++i) a[i] = static_cast<T>(function(a[i], b[i]));
}

}  // namespace tilewise::cpu
