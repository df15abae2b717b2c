#pragma once

#include "io/formats/orientation.hpp"

namespace tilewise {

/// Where the voxels of an array lie.
struct Geometry {
  /// The array's spatial axes, at most three. The affine's first steps are along these.
  Axes axes;
  VoxelAffine affine = {{{{1, 0, 0}, {0, 1, 0}, {0, 0, 1}}}, {}};
  /// The length of each step, or 0 where the file does not give it.
  VoxelAffine::Vector spacing = {};
  /// Otherwise the affine's directions are not anatomical, and only its lengths and origin count.
  bool is_oriented = false;
  /// As OME-Zarr spells it, such as "micrometer". May be empty.
  std::string unit;

  /// For a grid without directions, whose last axis is x. The lists go with `axes`.
  static Geometry of_grid(const Axes& axes, const std::vector<double>& spacing,
                          const std::vector<double>& origin = {}, std::string unit = "");
  /// From an affine whose coordinates grow to the left, posterior and superior, as DICOM's do.
  static Geometry of_lps(const Axes& axes, VoxelAffine affine);

  /// For an array whose axis i is this one's `chosen[i]`, or a `new_axis`.
  Geometry rearranged(const Axes& chosen) const;
  /// For an array of `shape` after a reorientation.
  Geometry turned(const Reorientation& turn, const Shape& shape) const;
};

/// Between coordinates that grow to the right and anterior, and to the left and posterior.
VoxelAffine with_xy_negated(VoxelAffine affine);

/// An array in a file, with the axes that the format's usual Python library gives it.
struct Scan {
  Volume volume;
  std::optional<Geometry> geometry;
  /// Set if the file says what its axes are: that of the channels, or `new_axis` if it has none.
  std::optional<int> channel_axis;

  Scan rearranged(const Axes& chosen) const;
  /// If the file names its axes: any others, then those of space, and one of channels last.
  Scan with_channels_last() const;
  /// Nothing unless it is oriented, and the array's first axes are those of space.
  std::optional<VoxelAffine> affine() const;
};

}  // namespace tilewise
