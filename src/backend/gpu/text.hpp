#pragma once

#include <string>

#include "base/dtype.hpp"
#include "base/shape.hpp"

namespace tilewise::gpu {

// Helpers that generate CUDA C++ fragments.

std::string_view type_name(DType dtype);
/// An exact literal of type `T`.
std::string literal(double number);
/// The condition that `index` lies in [0, extent).
std::string within(const std::string& index, Index extent);
/// The conjunction of two conditions. An empty condition is true.
std::string both(const std::string& one, const std::string& other);
/// Declares variables of type `I` for the row-major coordinates of the flat index `number`, a `U`.
/// The last coordinate is multiplied by `last_step`.
std::string unravel(const std::string& number, const std::vector<std::string>& names,
                    const Shape& extents, Index last_step = 1);

/// The largest aligned pack, of up to `most` entries, for accesses that start at a multiple of the
/// pack size within a run. The run starts `misalignment` bytes, plus any multiples of `strides`,
/// past an aligned address.
Index pack_size(DType dtype, Index most, Index misalignment, const Strides& strides);

}  // namespace tilewise::gpu
