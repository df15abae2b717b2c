#pragma once

#include <span>
#include <vector>

#include "base/shape.hpp"

namespace tilewise {

/// nnU-Net's sums of weighted logits: in half precision, and one for each fold. Their rounding
/// decides about 0.2% of a mask's voxels, so floats would not give nnU-Net's mask.
///
/// A voxel has the sums of each fold, and then that of its weights.
class HalfSums {
 public:
  /// If there are heads, each fold has a matrix of outputs by channels, and its biases.
  HalfSums(Index folds, Index channels, std::vector<float> heads, std::vector<float> biases);

  Index outputs() const { return outputs_; }
  Index voxel_bytes() const { return 2 * width(); }

  /// Adds a fold's results for some consecutive voxels.
  void add(Index fold, const float* results, const float* weights, Index voxels,
           std::byte* sums) const;
  /// Rejects sums that have overflowed.
  void find_means(const std::byte* sums, Index voxels, float* means) const;

 private:
  Index width() const { return folds_ * outputs_ + 1; }

  Index folds_;
  Index channels_;
  Index outputs_;
  std::vector<float> heads_;
  std::vector<float> biases_;
};

void round_to_half(std::span<float> numbers);

}  // namespace tilewise
