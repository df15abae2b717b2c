#include "ops/reshape.hpp"

#include <numeric>

#include "base/error.hpp"

namespace tilewise {

Signature Reshape::signature(const NodeTypes& types) const {
  const Shape& from = types.operand();
  const Shape& to = types.result();
  Signature signature{{}, {Accesses(from.size())}, {Accesses(to.size())}};
  // A group can be sharded wherever both of its leading axes have a boundary.
  for (const ReshapeGroup& group : reshape_groups(from, to)) {
    const int old_axis = group.from[0];
    const int new_axis = group.to[0];
    const Index trips = std::gcd(from[old_axis], to[new_axis]);
    const int loop = count_of(signature.loops);
    signature.loops.push_back(trips);
    signature.operands[0][old_axis] = Access::blocks(loop, from[old_axis] / trips);
    signature.results[0][new_axis] = Access::blocks(loop, to[new_axis] / trips);
  }
  return signature;
}

Values Reshape::gradients(const Backward& node) const {
  return {reshape(node.dy, node.operands[0].shape())};
}

void Reshape::evaluate(const NodeTypes&, std::span<const Array> operands,
                       std::span<Array> results) const {
  results[0].values = operands[0].values;
}

ViewOp::Orders Reshape::orders(const NodeTypes& types, const AxisOrder& operand) const {
  if (const auto order = reshaped_order(types.operand(), operand, types.result())) {
    return {operand, *order};
  }
  return {row_major_order(count_of(operand)), row_major_order(count_of(types.result()))};
}

std::optional<Strides> Reshape::strides(const NodeTypes& types, const Layout& operand,
                                        const Box& result) const {
  Strides strides(result.size(), 1);
  for (const ReshapeGroup& group : reshape_groups(types.operand(), types.result())) {
    const Index innermost = operand.strides[group.from.back()];
    const Strides old_steps = row_major_strides(select(operand.shape(), group.from));
    for (int i = 0; i < count_of(group.from); ++i) {
      const int axis = group.from[i];
      const bool has_gaps = operand.strides[axis] != old_steps[i] * innermost;
      if (has_gaps && operand.box[axis].size() > 1) return std::nullopt;
    }
    const Strides new_steps = row_major_strides(select(shape_of(result), group.to));
    for (int i = 0; i < count_of(group.to); ++i) strides[group.to[i]] = new_steps[i] * innermost;
  }
  return strides;
}

Value reshape(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  if (!is_within_limits(shape) || entries(shape) != entries(x.shape()))
    reject("the shape {} does not have as many entries as {}.", shape, x.shape());
  return x.graph().add(std::make_shared<Reshape>(), {x}, {x.dtype(), shape});
}

Value per_channel(Value vector, Value batch) {
  return reshape(vector, joined({1, vector.extent(0)}, Shape(batch.rank() - 2, 1)));
}

Value reshape_samples(Value x, const Shape& sample_shape) {
  return reshape(x, joined({x.extent(0)}, sample_shape));
}

}  // namespace tilewise
