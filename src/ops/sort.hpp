#pragma once

#include "ir/op.hpp"

namespace tilewise {

/// For each line along the last axis, the indices of its entries from the least to the greatest.
/// Both tensors are doubles.
class Sort final : public Op {
 public:
  std::string describe() const override;
  Signature signature(const NodeTypes& types) const override;
  Values gradients(const Backward& node) const override;
  void evaluate(const NodeTypes& types, std::span<const Array> operands,
                std::span<Array> results) const override;
};

/// NaN comes last, and equal entries keep their order.
Value sorting_order(Value x);
/// The same for one line.
void find_sorting_order(std::span<const double> line, std::span<double> order);

}  // namespace tilewise
