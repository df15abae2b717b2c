#pragma once

#include <span>
#include "base/shape.hpp"

namespace tilewise {

/// Inverts a symmetric matrix in place. Returns false if it is not positive definite.
bool invert_positive_definite(std::span<double> matrix, Index size);

}  // namespace tilewise
