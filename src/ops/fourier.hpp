#pragma once

#include "ops/complex.hpp"

namespace tilewise {

// Discrete Fourier transforms along one axis of a batch, without normalization. A spectrum that has
// fewer bins than the signal has entries holds the lowest frequencies: 0 and up in its first half,
// rounded up, and then the negative ones.

Complex fourier_transform(Complex signal, int axis, Index bins);
Complex inverse_fourier_transform(Complex spectrum, int axis, Index length);

}  // namespace tilewise
