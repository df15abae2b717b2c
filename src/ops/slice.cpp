#include "ops/slice.hpp"

#include "ops/checks.hpp"
#include "ops/concat.hpp"

namespace tilewise {
namespace {

class Slice final : public ViewOp {
 public:
  Slice(int axis, Index start) : axis_(axis), start_(start) {}

  std::string describe() const override { return fmt::format("slice[{}] from {}", axis_, start_); }

  Signature signature(const NodeTypes& types) const override {
    const Accesses same = entrywise(types.result(), types.result());
    Signature signature{types.result(), {same}, {same}};
    signature.operands[0][axis_] = Access::shifted(axis_, start_);
    return signature;
  }

  Values gradients(const Backward& node) const override {
    return {pad(node.dy, axis_, start_, node.operands[0].extent(axis_))};
  }

  void evaluate(const NodeTypes& types, std::span<const Array> operands,
                std::span<Array> results) const override {
    for_each_position(types.result(), [&](const Position& at) {
      Position source = at;
      source[axis_] += start_;
      results[0][at] = operands[0][source];
    });
  }

  Orders orders(const NodeTypes&, const AxisOrder& operand) const override {
    return {operand, operand};
  }

  std::optional<Strides> strides(const NodeTypes&, const Layout& operand,
                                 const Box&) const override {
    return operand.strides;
  }

  Box shown(const Box& operand, const Box& result) const override {
    Box box = operand;
    box[axis_] = {result[axis_].begin + start_, result[axis_].end + start_};
    return box;
  }

 private:
  int axis_;
  Index start_;
};

}  // namespace

Value slice(Value x, int axis, Interval range) {
  check_axis(x.shape(), axis);
  if (range.begin < 0 || range.empty() || range.end > x.extent(axis))
    reject("the range [{}, {}) is empty, or lies outside the {} entries of axis {}.", range.begin,
           range.end, x.extent(axis), axis);
  if (range.size() == x.extent(axis)) return x;
  Type type = x.type();
  type.shape[axis] = range.size();
  return x.graph().add(std::make_shared<Slice>(axis, range.begin), {x}, type);
}

}  // namespace tilewise
