#pragma once

#include <mutex>

#include "data/transforms/transform.hpp"

namespace tilewise {

/// Draws labelled voxels of samples. Thread-safe.
class Foreground {
 public:
  /// If a sample's labels are the same in every pass, they are searched just once.
  explicit Foreground(bool is_stable) : is_stable_(is_stable) {}

  /// The position of a voxel of one of the sample's classes above 0, or none if it has none.
  Position pick(const Sample& sample, Index number, Dice& dice);

 private:
  /// For each class, the row-major indices of some of its voxels.
  using Voxels = std::vector<std::vector<Index>>;

  static Voxels search(const Volume& labels);

  bool is_stable_;
  std::mutex guard_;
  std::map<Index, std::shared_ptr<const Voxels>> known_;
};

}  // namespace tilewise
