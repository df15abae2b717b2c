#include "io/formats/scan.hpp"

#include <cmath>

namespace tilewise {

Geometry Geometry::of_grid(const Axes& axes, const std::vector<double>& spacing,
                           const std::vector<double>& origin, std::string unit) {
  Geometry grid{.axes = axes, .unit = std::move(unit)};
  for (int i = 0; i < count_of(axes); ++i) {
    const int world = count_of(axes) - 1 - i;
    const bool is_known = std::isfinite(spacing[i]) && spacing[i] != 0;
    grid.spacing[i] = is_known ? std::abs(spacing[i]) : 0;
    grid.affine.steps[i] = {};
    grid.affine.steps[i][world] = is_known ? spacing[i] : 1;
    grid.affine.origin[world] = origin.empty() ? 0 : origin[i];
  }
  return grid;
}

Geometry Geometry::of_lps(const Axes& axes, VoxelAffine affine) {
  Geometry grid{.axes = axes, .affine = with_xy_negated(affine), .is_oriented = true};
  grid.unit = "millimeter";
  for (int i = 0; i < count_of(axes); ++i) {
    const auto [x, y, z] = affine.steps[i];
    grid.spacing[i] = std::hypot(x, y, z);
    if (!std::isnormal(grid.spacing[i])) return of_grid(axes, std::vector(axes.size(), 0.0));
  }
  return grid;
}

Geometry Geometry::rearranged(const Axes& chosen) const {
  Geometry result = *this;
  result.axes.clear();
  Axes order;
  for (int i = 0; i < count_of(chosen); ++i) {
    const auto found = std::ranges::find(axes, chosen[i]);
    if (found == axes.end()) continue;
    result.axes.push_back(i);
    order.push_back(static_cast<int>(found - axes.begin()));
  }
  for (int step = 0; step < 3; ++step) {
    if (std::ranges::count(order, step) == 0) order.push_back(step);
    result.affine.steps[step] = affine.steps[order[step]];
    result.spacing[step] = spacing[order[step]];
  }
  return result;
}

Geometry Geometry::turned(const Reorientation& turn, const Shape& shape) const {
  const int first = count_of(shape) - count_of(turn.axes);
  Axes chosen = axis_range(0, first);
  for (const int axis : turn.axes) chosen.push_back(first + axis);
  Geometry result = rearranged(chosen);
  for (int i = 0; i < count_of(result.axes); ++i) {
    const int axis = result.axes[i];
    if (axis < first || !turn.flips[axis - first]) continue;
    for (int k = 0; k < 3; ++k) {
      double& step = result.affine.steps[i][k];
      result.affine.origin[k] += step * static_cast<double>(shape[chosen[axis]] - 1);
      step = -step;
    }
  }
  return result;
}

VoxelAffine with_xy_negated(VoxelAffine affine) {
  for (int k = 0; k < 2; ++k) {
    // Subtracting from 0 gives no negative zero.
    affine.origin[k] = 0 - affine.origin[k];
    for (VoxelAffine::Vector& step : affine.steps) step[k] = 0 - step[k];
  }
  return affine;
}

Scan Scan::rearranged(const Axes& chosen) const {
  Scan result{tilewise::rearranged(volume, chosen)};
  if (geometry) result.geometry = geometry->rearranged(chosen);
  if (channel_axis) {
    const auto found = std::ranges::find(chosen, *channel_axis);
    result.channel_axis =
        found == chosen.end() ? new_axis : static_cast<int>(found - chosen.begin());
  }
  return result;
}

Scan Scan::with_channels_last() const {
  if (!channel_axis || !geometry) return *this;
  Axes axes = axis_range(0, count_of(volume.shape));
  std::erase(axes, *channel_axis);
  std::ranges::stable_partition(
      axes, [&](int axis) { return std::ranges::count(geometry->axes, axis) == 0; });
  return rearranged(joined(axes, {*channel_axis}));
}

std::optional<VoxelAffine> Scan::affine() const {
  if (!geometry || !geometry->is_oriented ||
      geometry->axes != axis_range(0, count_of(geometry->axes)))
    return std::nullopt;
  return geometry->affine;
}

}  // namespace tilewise
