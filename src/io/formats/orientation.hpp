#pragma once

#include <array>
#include <optional>
#include "io/volume.hpp"

namespace tilewise {

/// Maps voxel indices to positions whose coordinates grow to the right, anterior and superior.
struct VoxelAffine {
  using Vector = std::array<double, 3>;
  /// From one voxel to the next, along each axis of the file.
  std::array<Vector, 3> steps;
  /// The centre of the first voxel.
  Vector origin;
};

/// Where each axis points, as in "RAS" or "LPI". It is what nibabel's `aff2axcodes` gives.
std::string orientation_of(const VoxelAffine& affine);
/// Empty if the file has no affine.
std::string orientation_of_file(const std::string& path);
/// True for three letters, one from each of "RL", "AP" and "SI".
bool is_orientation(std::string_view letters);

/// Flips and a permutation of the axes of space, which are the last ones of what it is applied to.
/// The default changes nothing.
struct Reorientation {
  /// Axis i of the result is the source's `axes[i]`, reversed if `flips[i]`.
  Axes axes;
  std::vector<bool> flips;

  /// It changes nothing if `from` is empty, or if `to` is no orientation, such as "" or "stored".
  /// With less than 3 axes of `space`, those are the first of `from`.
  static Reorientation between(std::string_view from, std::string_view to, int space = 3);

  Reorientation inverse() const;
  bool is_identity() const;

  /// Reads and copies nothing.
  Volume apply(Volume source) const;
  Shape apply(const Shape& shape) const;
  /// Where a box of a source of shape `whole` comes to lie.
  Box apply(const Box& box, const Shape& whole) const;
};

/// Where the voxels of a volume lie.
struct VoxelGrid {
  VoxelAffine affine;
  /// The axes of the file that are axes of space, and their extents.
  Axes axes;
  Shape shape;
  /// For messages: the file.
  std::string name;
};

/// What lays `other` over `scan`. It rejects grids that differ by more than that and rounding. With
/// `allows_other_resolution`, a grid of another shape need only cover the same field of view.
Reorientation alignment(const VoxelGrid& other, const VoxelGrid& scan,
                        bool allows_other_resolution);

}  // namespace tilewise
