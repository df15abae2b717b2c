#include "ops/reduce.hpp"

#include "ops/composite.hpp"
#include "ops/convert.hpp"
#include "ops/generate.hpp"
#include "ops/map.hpp"
#include "ops/reshape.hpp"

namespace tilewise {
namespace {

Value reduce_to(Value x, const Shape& shape, Reduction reduction) {
  if (shape == x.shape()) return x;
  return x.graph().add(std::make_shared<Reduce>(reduction), {x}, {x.dtype(), shape});
}

Shape collapsed(Shape shape, const Axes& axes) {
  for (const int axis : axes) shape[axis] = 1;
  return shape;
}

}  // namespace

Signature Reduce::signature(const NodeTypes& types) const {
  const Shape& loops = types.operand();
  return {loops, {entrywise(loops, loops)}, {entrywise(types.result(), loops)}, {reduction}};
}

Values Reduce::gradients(const Backward& node) const {
  const Value x = node.operands[0];
  if (reduction == Reduction::sum) return {broadcast(node.dy, x.shape())};
  const Value wins = map("Equal", {x, node.y});
  return {wins * (node.dy / sum_to(wins, node.y.shape()))};
}

void Reduce::evaluate(const NodeTypes& types, std::span<const Array> operands,
                      std::span<Array> results) const {
  std::ranges::fill(results[0].values, identity_of(reduction));
  for_each_position(types.operand(), [&](const Position& at) {
    results[0][at] = combine(reduction, results[0][at], operands[0][at]);
  });
}

Value sum_to(Value x, const Shape& shape) { return reduce_to(x, shape, Reduction::sum); }

Value sum(Value x, const Axes& axes) { return sum_to(x, collapsed(x.shape(), axes)); }

Value total_of(Value x) {
  return reshape(convert(sum(x, axis_range(0, x.rank())), DType::f64), {});
}

double count_along(Value x, const Axes& axes) {
  return static_cast<double>(entries(select(x.shape(), axes)));
}

Value mean(Value x, const Axes& axes) { return sum(x, axes) / count_along(x, axes); }

Value max(Value x, const Axes& axes) {
  return reduce_to(x, collapsed(x.shape(), axes), Reduction::max);
}

Value argmax(Value x, const Axes& axes) {
  const Value wins = convert(map("Equal", {x, max(x, axes)}), DType::f64);
  Value index = constant_for(wins, 0);
  for (const int axis : axes) {
    index = multiply_add(index, static_cast<double>(x.extent(axis)),
                         iota(x.graph(), wins.type(), axis));
  }
  return stop_gradient(-max(-where(wins, index, count_along(x, axes)), axes));
}

}  // namespace tilewise
