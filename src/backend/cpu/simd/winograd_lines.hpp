#pragma once

#include <array>
#include "geometry/box.hpp"

namespace tilewise::cpu {

/// Transforms work on this many channels at once, which fill a cache line.
inline constexpr Index line_floats = 16;

/// Along one axis, `outputs` entries of a convolution with `taps` take `points()` multiplications.
struct WinogradRule {
  Index outputs = 1;
  Index taps = 1;

  constexpr Index points() const { return outputs + taps - 1; }
  bool operator==(const WinogradRule&) const = default;
};

/// Rules of more than 6 points are too inaccurate in float.
inline constexpr std::array<WinogradRule, 3> winograd_rules = {{{4, 3}, {2, 3}, {2, 5}}};
inline constexpr Index max_points = 6;

/// The first three transform into the Winograd domain, and the last two transform back.
enum class Transform : std::uint8_t { image, filter, output_gradient, output, filter_gradient };

/// One value each for depth, height and width.
using Triple = std::array<Index, 3>;

/// A transform along the last of three loops, for each iteration of the other two.
struct Sweep {
  std::array<Index, 2> counts;
  Triple from;
  Triple to;
  /// Prefetch distances, or 0 for no prefetch.
  Index source_lead = 0;
  Index target_lead = 0;
};

/// The target may alias the source.
using LinePass = void (*)(const Sweep& sweep, const float* source, float* target);

/// The part of a tile that lies inside its tensor.
struct TilePart {
  Triple extents;
  std::array<Interval, 3> inside;
  /// The tensor's strides.
  Triple strides;
  /// The number of valid channels in the line.
  Index floats;
};

/// A staged tile has its lines at these strides.
inline constexpr Triple staged_strides = {max_points * max_points * line_floats,
                                          max_points* line_floats, line_floats};
using StagedTile = std::array<float, max_points * staged_strides[0]>;

struct LineRoutines {
  /// With `is_half`, the pass skips the second half of each line.
  LinePass (*pass)(WinogradRule rule, Transform transform, bool is_half);
  /// `source` is the first entry inside the tensor. The rest of the tile is filled with zeros.
  void (*stage)(const TilePart& part, const float* source, float* staged);
  /// The part must begin at the tile's corner.
  void (*unstage)(const TilePart& part, const float* staged, float* target);
};

/// For the best instruction set that this processor has.
LineRoutines line_routines();

}  // namespace tilewise::cpu
