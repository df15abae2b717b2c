#pragma once

#include "lbann/layers/layer.hpp"

namespace tilewise {

/// The number of spatial axes of the layer's input, which `num_dims` must equal unless it is 0.
int check_spatial_axes(LayerScope& layer, Index num_dims);

/// Expands a setting to one value per spatial axis, each at least `least`. A single value applies
/// to all axes. If `optional`, an empty list means `least`.
Shape per_axis(std::span<const Index> list, int axes, std::string_view field, Index least,
               bool optional);

}  // namespace tilewise
