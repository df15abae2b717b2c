#pragma once

#include "support/network.hpp"

namespace tilewise::testing {

/// A small network of any layers, and a way to run it, which both follow from a seed.
struct RandomCase {
  RandomCase(int seed, int ranks);

  /// The last layer's value and all gradients, or else a step of training.
  Graph graph() const;
  std::string describe() const;

  DType dtype;
  Network net;
  Index samples;
  Placement placement;
  CompileOptions options;
  bool trains;
};

}  // namespace tilewise::testing
