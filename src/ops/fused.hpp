#pragma once

#include "ir/op.hpp"
#include "scalar/operator_table.hpp"

namespace tilewise {

/// Elementwise operations over one shape, whose results are stored or reduced, in one pass over
/// memory. The compiler turns every map, reduction and constant into a `Fused` node.
class Fused final : public Op {
 public:
  /// Registers are numbered operands first, then constants, then instructions.
  struct Instruction {
    Formula formula;
    std::vector<int> arguments;
  };
  /// A result is reduced if its shape is smaller than the node's `shape`.
  struct Result {
    int source;
    Reduction reduction = Reduction::sum;
  };
  struct Code {
    int operands = 0;
    std::vector<double> constants;
    std::vector<Instruction> instructions;
    std::vector<Result> results;

    int first_instruction() const { return operands + count_of(constants); }
    int registers() const { return first_instruction() + count_of(instructions); }
  };

  Fused(Shape extents, Code body) : shape(std::move(extents)), code(std::move(body)) {}
  std::string describe() const override;
  Signature signature(const NodeTypes& types) const override;
  void evaluate(const NodeTypes& types, std::span<const Array> operands,
                std::span<Array> results) const override;
  bool may_overwrite(int result, int operand) const override;

  /// Returns the op pruned to one result, and the indices of the operands that it still reads.
  std::pair<std::shared_ptr<const Op>, Axes> only(int result) const;

  const Shape shape;
  const Code code;
};

}  // namespace tilewise
