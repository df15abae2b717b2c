#include "backend/cpu/simd/scalar_math.hpp"

#include <cmath>
#include <numbers>

namespace tilewise::cpu {
namespace {

using Wide = long double;

/// Interpolates at the Chebyshev nodes, so the coefficients come from the C library itself.
ChebyshevSeries fit(Wide (*function)(Wide), double low, double high, int float_terms,
                    int double_terms) {
  ChebyshevSeries series{(low + high) / 2, (high - low) / 2, float_terms, double_terms, {}};
  const int nodes = static_cast<int>(series.coefficients.size());
  for (int k = 0; k < nodes; ++k) {
    Wide sum = 0;
    for (int node = 0; node < nodes; ++node) {
      const Wide angle = std::numbers::pi_v<Wide> * (node + 0.5L) / nodes;
      sum += function(series.centre + series.radius * std::cos(angle)) * std::cos(k * angle);
    }
    series.coefficients[k] = static_cast<double>(sum * (k == 0 ? 1 : 2) / nodes);
  }
  return series;
}

}  // namespace

const ChebyshevSeries& erf_series() {
  static const ChebyshevSeries series =
      fit([](Wide square) { return std::erf(std::sqrt(square)) / std::sqrt(square); }, 0, 1, 8, 14);
  return series;
}

const ChebyshevSeries& erfc_series() {
  static const ChebyshevSeries series = fit(
      [](Wide t) {
        const Wide x = 2 / t - 2;
        return std::erfc(x) * std::exp(x * x) / t;
      },
      2 / 28.0, 2 / 2.4, 11, 24);
  return series;
}

}  // namespace tilewise::cpu
