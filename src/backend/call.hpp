#pragma once

#include <memory>

#include "ir/op.hpp"

namespace tilewise {

/// One rank's share of a node. No result's box is empty.
struct Call {
  std::shared_ptr<const Op> op;
  /// Of the whole tensors.
  NodeTypes types;
  std::vector<Layout> operands;
  std::vector<Layout> results;
  /// The iterations of the signature's loops that this rank runs.
  Box loops;

  /// Tensors count the operands, then the results.
  int tensors() const { return count_of(operands) + count_of(results); }
  bool writes(int tensor) const { return tensor >= count_of(operands); }
  const Layout& layout(int tensor) const {
    return writes(tensor) ? results[tensor - count_of(operands)] : operands[tensor];
  }
  Layout& layout(int tensor) {
    return writes(tensor) ? results[tensor - count_of(operands)] : operands[tensor];
  }
};

}  // namespace tilewise
