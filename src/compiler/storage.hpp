#pragma once

#include "compiler/partition.hpp"

namespace tilewise {

/// A tensor's storage type and device.
struct Medium {
  DType dtype = DType::f32;
  Device device = Device::cpu;

  bool operator==(const Medium&) const = default;
};

struct StoragePlan {
  /// By value. A value is on the device of its node, and a view is on that of its operand.
  std::vector<Medium> media;
  /// By node: the type in which it reads each operand.
  std::vector<std::vector<DType>> operand_types;
};

/// Mixed precision happens here alone. Arithmetic stays in float, and a float is stored in its
/// layer's narrow type if a product reads it or writes it, or if it only rearranges such values,
/// adds to them or is their gradient. Weights, their gradients, statistics, losses and partial sums
/// stay floats. Without a partition, no sum is partial.
StoragePlan choose_storage(const Graph& graph, const Partition* partition);

}  // namespace tilewise
