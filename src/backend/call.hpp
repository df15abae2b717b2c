#pragma once

#include <memory>

#include "base/device.hpp"
#include "ir/op.hpp"

namespace tilewise {

/// One rank's shard of a node. No result's box is empty. Floats may be stored in a narrow type.
struct Call {
  std::shared_ptr<const Op> op;
  /// The types of the unsharded tensors.
  NodeTypes types;
  std::vector<Layout> operands;
  std::vector<Layout> results;
  /// The iterations of the signature's loops that this rank runs.
  Box loops;
  Device device = Device::cpu;
  /// For each tensor, its byte offset from an aligned address. Empty means that all are aligned.
  std::vector<Index> offsets;

  /// Tensors are numbered operands first, then results.
  int tensors() const { return count_of(operands) + count_of(results); }
  bool writes(int tensor) const { return tensor >= count_of(operands); }
  const Layout& layout(int tensor) const {
    return writes(tensor) ? results[tensor - count_of(operands)] : operands[tensor];
  }
  Layout& layout(int tensor) {
    return writes(tensor) ? results[tensor - count_of(operands)] : operands[tensor];
  }
};

template <class Kind> const Kind& op_of(const Call& call) {
  return dynamic_cast<const Kind&>(*call.op);
}

/// The signature's nominal cost for this rank's iterations.
inline double textbook_work(const Call& call) {
  return call.op->signature(call.types).work * static_cast<double>(volume(call.loops));
}

}  // namespace tilewise
