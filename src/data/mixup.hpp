#pragma once

#include "base/shape.hpp"
#include "scalar/philox.hpp"

namespace tilewise {

/// Blends each training sample, in all its fields, with another of its mini-batch.
class Mixup {
 public:
  struct Blend {
    /// A place in the mini-batch.
    Index partner;
    /// The sample's own, which is at least a half.
    double share;
  };

  Mixup(double alpha, RandomStream stream) : alpha_(alpha), stream_(stream) {}

  /// For each sample of a step's mini-batch.
  std::vector<Blend> blends(Index step, Index samples) const;

 private:
  double alpha_;
  RandomStream stream_;
};

}  // namespace tilewise
