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

/// The direction of each axis, such as "RAS" or "LPI", as nibabel's `aff2axcodes` returns it.
std::string orientation_of(const VoxelAffine& affine);
/// True for three letters, one from each of "RL", "AP" and "SI".
bool is_orientation(std::string_view letters);

/// A permutation and flips of the spatial axes, which are an array's trailing axes. The default is
/// the identity.
struct Reorientation {
  /// Axis i of the result is the source's `axes[i]`, reversed if `flips[i]`.
  Axes axes;
  std::vector<bool> flips;

  /// Returns the identity if `from` is empty or `to` is not an orientation, such as "" or "stored".
  /// If `space` is below 3, only the first `space` letters of `from` are used.
  static Reorientation between(std::string_view from, std::string_view to, int space = 3);

  Reorientation inverse() const;
  bool is_identity() const;
  bool operator==(const Reorientation&) const = default;

  /// Returns a lazy view.
  Volume apply(Volume source) const;
  Shape apply(const Shape& shape) const;
  /// Maps a box of a source of shape `whole` to the result's coordinates.
  Box apply(const Box& box, const Shape& whole) const;
};

/// A volume's voxel grid in world coordinates.
struct VoxelGrid {
  VoxelAffine affine;
  /// The file's spatial axes and their extents.
  Axes axes;
  Shape shape;
  /// The file name, for error messages.
  std::string name;
};

/// The reorientation that aligns `other` with `scan`. Throws if the grids still differ by more than
/// rounding. With `allows_other_resolution`, another shape need only cover the same field of view.
Reorientation alignment(const VoxelGrid& other, const VoxelGrid& scan,
                        bool allows_other_resolution);

}  // namespace tilewise
