#pragma once

#include "ir/op.hpp"

namespace tilewise {

/// Ascending argsort along the last axis. The operand and the result are doubles.
class Sort final : public Op {
 public:
  std::string describe() const override;
  Signature signature(const NodeTypes& types) const override;
  Values gradients(const Backward& node) const override;
  void evaluate(const NodeTypes& types, std::span<const Array> operands,
                std::span<Array> results) const override;
};

/// The sort is stable, and NaN comes last.
Value sorting_order(Value x);
/// `sorting_order` for one line.
void find_sorting_order(std::span<const double> line, std::span<double> order);

}  // namespace tilewise
