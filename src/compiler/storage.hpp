#pragma once

#include "compiler/partition.hpp"

namespace tilewise {

/// A tensor's storage type and device.
struct Medium {
  DType dtype = DType::f32;
  Device device = Device::cpu;

  bool operator==(const Medium&) const = default;
};

/// The type in which a product or convolution reads both its operands. Other nodes take theirs as
/// they are stored.
std::optional<DType> factor_type(const Graph& graph, const Node& node);

/// By value. A value is on the device of its node, and a view is on that of its operand.
///
/// Mixed precision happens here alone. Arithmetic stays in float, and a float is stored in its
/// layer's narrow type if a product reads it or writes it, or if it only rearranges such values,
/// adds to them or is their gradient. Weights, their gradients, statistics, losses and partial sums
/// stay floats.
std::vector<Medium> choose_media(const Graph& graph, const Partition& partition);

/// Like `factor_type`. But a CPU reads two operands that are in bfloat16 already as they are.
std::optional<DType> operand_type(const Graph& graph, const Node& node,
                                  const std::vector<Medium>& media);

}  // namespace tilewise
