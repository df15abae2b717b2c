#include "ops/map.hpp"

#include <cmath>

#include "ops/checks.hpp"
#include "ops/convert.hpp"
#include "ops/generate.hpp"
#include "ops/reduce.hpp"
#include "ops/reshape.hpp"

namespace tilewise {
namespace {

/// The shapes have the same rank.
Shape broadcast_shape(const Shape& a, const Shape& b) {
  Shape both = a;
  for (int axis = 0; axis < count_of(a); ++axis) {
    if (a[axis] != b[axis] && a[axis] != 1 && b[axis] != 1)
      reject("the shapes {} and {} do not broadcast.", a, b);
    both[axis] = std::max(a[axis], b[axis]);
  }
  return both;
}

/// Adds leading axes of extent 1.
Value with_rank(Value x, int rank) {
  return reshape(x, joined(Shape(rank - x.rank(), 1), x.shape()));
}

}  // namespace

Signature Map::signature(const NodeTypes& types) const {
  const Shape& loops = types.result();
  Signature signature{loops, {}, {entrywise(loops, loops)}};
  for (const Type& operand : types.operands) {
    signature.operands.push_back(entrywise(operand.shape, loops));
  }
  return signature;
}

Values Map::gradients(const Backward& node) const {
  ensure(formula.is_value(), "a gradient formula has no gradient of its own");
  Values gradients(node.operands.size());
  for (int input = 0; input < count_of(gradients); ++input) {
    const unsigned saved = formula.saved_for(input);
    if (saved == saves::no_gradient) continue;
    Value gradient = node.dy;
    if (saved != saves::passes_dy) {
      std::vector<Term> terms;
      for (int i = 0; i < count_of(node.operands); ++i) {
        if ((saved & saves::input0 << i) != 0) terms.emplace_back(node.operands[i]);
      }
      if ((saved & saves::output) != 0) terms.emplace_back(node.y);
      terms.emplace_back(node.dy);
      gradient = map(formula.gradient(input), terms);
    }
    gradients[input] = sum_to(gradient, node.operands[input].shape());
  }
  return gradients;
}

void Map::evaluate(const NodeTypes& types, std::span<const Array> operands,
                   std::span<Array> results) const {
  std::vector<double> arguments(operands.size());
  for_each_position(types.result(), [&](const Position& at) {
    for (int i = 0; i < count_of(operands); ++i) arguments[i] = operands[i][at];
    results[0][at] = formula.evaluate(arguments.data(), types.results[0].dtype);
  });
}

Value full(Graph& graph, const Term& term, const Type& type) {
  if (!term.integer || is_floating(type.dtype) || std::abs(term.number) < 0x1p53)
    return constant(graph, term.number, type);
  const Value high =
      constant(graph, static_cast<double>(*term.integer >> 32), {DType::i64, type.shape});
  return convert(multiply_add(high, 0x1p32, static_cast<double>(*term.integer & 0xFFFFFFFF)),
                 type.dtype);
}

Value map(Formula formula, const std::vector<Term>& terms) {
  const std::string name = formula.name();
  if (count_of(terms) != formula.arity())
    reject("{} takes {} argument(s), not {}.", name, formula.arity(), terms.size());
  const Value leader =
      std::ranges::max(terms, {}, [](Term t) { return t.value ? t.value.rank() : -1; }).value;
  if (!leader) reject("{} needs a tensor among its arguments.", name);
  const bool keeps_type = formula.takes(leader.dtype());
  if (!keeps_type && !formula.takes(DType::f32))
    reject("{} needs integers, not {}.", name, name_of(leader.dtype()));
  const DType result = keeps_type ? leader.dtype() : DType::f32;
  const Type number{widened(result), Shape(leader.rank(), 1)};
  Type type = number;
  Values operands;
  for (const Term& term : terms) {
    if (term.value) check_same_dtype(leader, term.value, name);
    const Value operand = term.value ? with_rank(convert(term.value, type.dtype), leader.rank())
                                     : full(leader.graph(), term, number);
    type.shape = broadcast_shape(type.shape, operand.shape());
    operands.push_back(operand);
  }
  return convert(leader.graph().add(std::make_shared<Map>(formula), operands, type), result);
}

Value map(std::string_view name, const std::vector<Term>& terms) {
  return map(Formula::named(name), terms);
}

Value broadcast(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  const Value wide = with_rank(widen(x), std::max(x.rank(), count_of(shape)));
  if (x.rank() > count_of(shape) || broadcast_shape(wide.shape(), shape) != shape)
    reject("the shape {} does not broadcast to {}.", x.shape(), shape);
  return convert(x.graph().add(std::make_shared<Map>(Formula::named("Identity")), {wide},
                               {wide.dtype(), shape}),
                 x.dtype());
}

}  // namespace tilewise
