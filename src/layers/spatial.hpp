#pragma once

#include "layers/layer.hpp"

namespace tilewise {

/// The number of spatial axes of the layer's input, which `num_dims` must equal unless it is 0.
int check_spatial_axes(LayerScope& layer, Index num_dims);

/// A setting for each spatial axis, of at least `least`. One value serves all, and none means
/// `least` where the field is optional.
Shape per_axis(std::span<const Index> list, int axes, std::string_view field, Index least,
               bool optional);

}  // namespace tilewise
