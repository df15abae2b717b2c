#include "ops/transpose.hpp"

#include "base/error.hpp"

namespace tilewise {
namespace {

class Transpose final : public ViewOp {
 public:
  explicit Transpose(Axes axes) : axes_(std::move(axes)) {}

  std::string describe() const override { return fmt::format("transpose{}", axes_); }

  Signature signature(const NodeTypes& types) const override {
    const Accesses in_order = entrywise(types.operand(), types.operand());
    return {types.operand(), {in_order}, {select(in_order, axes_)}};
  }

  Values gradients(const Backward& node) const override {
    return {transpose(node.dy, inverse(axes_))};
  }

  void evaluate(const NodeTypes& types, std::span<const Array> operands,
                std::span<Array> results) const override {
    for_each_position(types.operand(),
                      [&](const Position& at) { results[0][select(at, axes_)] = operands[0][at]; });
  }

  Orders orders(const NodeTypes&, const AxisOrder& operand) const override {
    return {operand, select(inverse(axes_), operand)};
  }

  std::optional<Strides> strides(const NodeTypes&, const Layout& operand,
                                 const Box&) const override {
    return select(operand.strides, axes_);
  }

 private:
  Axes axes_;
};

}  // namespace

Value transpose(Value x, const Axes& axes) {
  if (count_of(axes) != x.rank() || !is_permutation(axes))
    reject("{} is not a permutation of the axes of the shape {}.", axes, x.shape());
  if (std::ranges::is_sorted(axes)) return x;
  return x.graph().add(std::make_shared<Transpose>(axes), {x},
                       {x.dtype(), select(x.shape(), axes)});
}

}  // namespace tilewise
