#pragma once

#include "compiler/partition.hpp"

namespace tilewise {

/// The type that some entries are stored in, and the device that they are on.
struct Medium {
  DType dtype = DType::f32;
  Device device = Device::cpu;

  bool operator==(const Medium&) const = default;
};

/// The type in which a product or convolution reads both its operands. Other nodes take theirs as
/// they are stored.
std::optional<DType> factor_type(const Graph& graph, const Node& node);

/// For each value. It is on the device of its node, and a view is where its operand is.
///
/// Mixed precision happens here alone. Arithmetic stays in float, and a float is stored in its
/// layer's narrow type if a product reads it or writes it, or if it merely rearranges such values,
/// adds to them or passes on their gradients. Weights, their gradients, statistics, losses and
/// terms that ranks have yet to add stay floats.
std::vector<Medium> choose_media(const Graph& graph, const Partition& partition);

}  // namespace tilewise
