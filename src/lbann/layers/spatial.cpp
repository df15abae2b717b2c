#include "lbann/layers/spatial.hpp"

#include "ops/windowed.hpp"

namespace tilewise {

/// Keeps the arithmetic on windows far from overflow.
constexpr Index max_setting = Index{1} << 24;

int check_spatial_axes(LayerScope& layer, Index num_dims) {
  const int axes = layer.input().rank() - first_spatial_axis;
  layer.require_rank(2, 1 + max_spatial_axes, "channels and 1 to 3 spatial axes");
  if (num_dims != 0 && num_dims != axes) {
    reject(
        "num_dims is {}, but {} has {} after its channels. Correct num_dims or the input's shape.",
        num_dims, layer.show_input(), axes == 1 ? "1 axis" : fmt::format("{} axes", axes));
  }
  return axes;
}

Shape per_axis(std::span<const Index> list, int axes, std::string_view field, Index least,
               bool optional) {
  Shape values(list.begin(), list.end());
  if (values.empty() && optional) values = {least};
  if (values.size() == 1) values.resize(axes, values[0]);
  if (count_of(values) != axes) {
    reject("'{}' has {} values. Give 1, or {} for the spatial axes.", field, values.size(), axes);
  }
  if (std::ranges::min(values) < least || std::ranges::max(values) > max_setting) {
    reject("'{}' is {}. Use values from {} to {}.", field, format_shape(values), least,
           max_setting);
  }
  return values;
}

}  // namespace tilewise
