#pragma once

#include <functional>

#include "ir/graph.hpp"

namespace tilewise::testing {

struct KernelCase {
  const char* why;
  /// Of a batch.
  Shape shape;
  std::function<Value(Value)> build;
};

/// Every primitive, on tensors that are large enough for several blocks, ragged edges and more than
/// one thread.
std::vector<KernelCase> kernel_cases();

}  // namespace tilewise::testing
