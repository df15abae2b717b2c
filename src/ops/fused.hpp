#pragma once

#include "ir/op.hpp"
#include "scalar/operator_table.hpp"

namespace tilewise {

/// A chain of maps over one shape, whose results are stored or reduced, in one pass over memory.
/// The compiler turns every map, reduction and constant into one.
class Fused final : public Op {
 public:
  /// Registers number the operands, then the constants, then the instructions.
  struct Instruction {
    Formula formula;
    std::vector<int> arguments;
  };
  /// It is reduced if its shape is smaller than the pass's.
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

  /// The same pass with just one of its results, and the operands that this still reads.
  std::pair<std::shared_ptr<const Op>, Axes> only(int result) const;

  const Shape shape;
  const Code code;
};

}  // namespace tilewise
