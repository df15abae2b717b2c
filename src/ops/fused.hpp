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

    // Only a GPU's code has these, with the formula "Identity".

    /// Rounds its argument to this narrow type.
    std::optional<DType> rounding;
    /// The key of a stream of uniform numbers. Its arguments are those of `Random`.
    std::optional<std::uint64_t> stream;

    bool operator==(const Instruction&) const = default;
  };
  /// A result is reduced if its shape is smaller than the node's `shape`.
  struct Result {
    int source;
    Reduction reduction = Reduction::sum;
    /// As in `Reduce`.
    int moment = 0;
  };
  struct Code {
    int operands = 0;
    std::vector<double> constants;
    std::vector<Instruction> instructions;
    std::vector<Result> results;

    int first_instruction() const { return operands + count_of(constants); }
    int registers() const { return first_instruction() + count_of(instructions); }
    /// The narrow type that a register has been rounded to, if any.
    std::optional<DType> rounding_of(int source) const {
      return source < first_instruction() ? std::nullopt
                                          : instructions[source - first_instruction()].rounding;
    }
    bool draws() const {
      return std::ranges::any_of(instructions, [](auto& one) { return one.stream.has_value(); });
    }
  };

  Fused(Shape extents, Code body) : shape(std::move(extents)), code(std::move(body)) {}
  std::string describe() const override;
  Signature signature(const NodeTypes& types) const override;
  void evaluate(const NodeTypes& types, std::span<const Array> operands,
                std::span<Array> results) const override;
  bool may_overwrite(int result, int operand) const override;

  /// Returns the op pruned to some results, and the indices of the operands that it still reads.
  std::pair<std::shared_ptr<const Fused>, Axes> only(const Axes& results) const;
  /// The type of its registers.
  DType arithmetic(const NodeTypes& types) const {
    return code.results[0].moment > 0 ? DType::f32 : types.results[0].dtype;
  }

  const Shape shape;
  const Code code;
};

}  // namespace tilewise
