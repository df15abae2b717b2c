#pragma once

#include "ops/complex.hpp"

namespace tilewise {

// Unnormalized discrete Fourier transforms along one axis of a batch. A spectrum with fewer bins
// than the signal has entries keeps the lowest frequencies: the non-negative ones in the first
// ceil(bins / 2) bins, then the negative ones.

Complex fourier_transform(Complex signal, int axis, Index bins);
Complex inverse_fourier_transform(Complex spectrum, int axis, Index length);

}  // namespace tilewise
