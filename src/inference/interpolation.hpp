#pragma once

#include "io/formats/scan.hpp"

namespace tilewise {

/// Resizes one axis as scikit-image's `resize` does without anti-aliasing: the edges of the field
/// of view stay, and the first and last entries repeat beyond them.
class Interpolation {
 public:
  /// `order` is 0 for the nearest entry, 1 for linear interpolation, and 3 for a cubic spline.
  Interpolation(Index inputs, Index outputs, int order);

  Index inputs() const { return inputs_; }
  Index outputs() const { return std::ssize(first_); }
  bool is_identity() const { return inputs_ == outputs(); }
  /// The inputs that some outputs read.
  Interval reach(Interval outputs) const {
    return {first_[outputs.begin], first_[outputs.end - 1] + taps_};
  }
  /// Computes `outputs` from `source`, which is `outer` blocks of the inputs `held`, each with
  /// `inner` contiguous entries.
  std::vector<float> apply(const float* source, Index outer, Interval held, Index inner,
                           Interval outputs) const;

 private:
  Index inputs_;
  Index taps_;
  /// For each output, its first input, and then `taps_` weights.
  std::vector<Index> first_;
  std::vector<float> weights_;
};

/// A lazy view with `shape`. `orders` has one for each axis.
Volume resized(Volume source, const Shape& shape, const Axes& orders);

/// The shape in which a stack of samples with this geometry has about that spacing along its last
/// axes. Throws if the geometry does not give theirs.
Shape shape_at_spacing(const Volume& stack, const std::optional<Geometry>& geometry,
                       const std::vector<double>& spacing);

}  // namespace tilewise
