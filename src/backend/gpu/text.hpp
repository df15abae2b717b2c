#pragma once

#include <string>

#include "base/dtype.hpp"
#include "base/shape.hpp"

namespace tilewise::gpu {

// Pieces of CUDA C++.

std::string_view type_name(DType dtype);
/// Exact, and of type `T`.
std::string literal(double number);
/// `index` lies in [0, extent).
std::string within(const std::string& index, Index extent);
/// An empty condition always holds.
std::string both(const std::string& one, const std::string& other);
/// Declares variables of type `I` for the place of `number`, a `U`, in row-major order. The last is
/// multiplied by `last_step`.
std::string unravel(const std::string& number, const std::vector<std::string>& names,
                    const Shape& extents, Index last_step = 1);

/// The most entries, up to `most`, that can move as an aligned pack wherever they start at a
/// multiple of their count within a run. The run starts `misalignment` bytes and any multiples of
/// `strides` past an aligned address.
Index pack_size(DType dtype, Index most, Index misalignment, const Strides& strides);

}  // namespace tilewise::gpu
