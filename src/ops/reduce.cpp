#include "ops/reduce.hpp"

#include "ops/checks.hpp"
#include "ops/composite.hpp"
#include "ops/convert.hpp"
#include "ops/generate.hpp"
#include "ops/map.hpp"
#include "ops/reshape.hpp"
#include "ops/slice.hpp"

namespace tilewise {
namespace {

Value reduce_to(Value x, const Shape& shape, Reduction reduction) {
  if (shape == x.shape()) return x;
  const Value wide = widen(x);
  return convert(x.graph().add(std::make_shared<Reduce>(reduction), {wide}, {wide.dtype(), shape}),
                 x.dtype());
}

Shape collapsed(Shape shape, const Axes& axes) {
  check_axes(shape, axes);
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
  ensure(moment == 0, "a raw moment has no gradient");
  if (reduction == Reduction::sum) return {broadcast(node.dy, x.shape())};
  const Value wins = map("Equal", {x, node.y});
  return {wins * (node.dy / sum_to(wins, node.y.shape()))};
}

void Reduce::evaluate(const NodeTypes& types, std::span<const Array> operands,
                      std::span<Array> results) const {
  std::ranges::fill(results[0].values, identity_of(reduction));
  for_each_position(types.operand(), [&](const Position& at) {
    results[0][at] = combine(reduction, results[0][at], term_of(operands[0][at], moment));
  });
}

Value sum_to(Value x, const Shape& shape) {
  return reduce_to(widen_for_sums(x), shape, Reduction::sum);
}

Value sum(Value x, const Axes& axes) { return sum_to(x, collapsed(x.shape(), axes)); }

Value raw_moment(Value x, const Axes& axes, int power) {
  return x.graph().add(std::make_shared<Reduce>(Reduction::sum, power), {x},
                       {DType::f64, collapsed(x.shape(), axes)});
}

Value total_of(Value x) {
  return reshape(convert(sum(x, axis_range(0, x.rank())), DType::f64), {});
}

double count_along(Value x, const Axes& axes) {
  return static_cast<double>(entries(select(x.shape(), axes)));
}

Value mean(Value x, const Axes& axes) {
  const Value total = sum(x, axes);
  return total / count_along(x, axes);
}

Value max(Value x, const Axes& axes) {
  return reduce_to(x, collapsed(x.shape(), axes), Reduction::max);
}

Value min(Value x, const Axes& axes) {
  // The least integer has no negative.
  const Formula mirror =
      Formula::named(widened(x.dtype()) == DType::i64 ? "BitwiseNot" : "Negative");
  return convert(map(mirror, {max(map(mirror, {widen(x)}), axes)}), x.dtype());
}

Value product(Value x, int axis) {
  check_axis(x.shape(), axis);
  x = widen_for_sums(x);
  const Index extent = x.extent(axis);
  if (extent == 1) return x;
  const Index half = extent / 2;
  const Value low = slice(x, axis, {0, half});
  const Value pairs = product(low * slice(x, axis, {half, 2 * half}), axis);
  return extent % 2 == 0 ? pairs : pairs * slice(x, axis, {extent - 1, extent});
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
