#include "ops/map.hpp"

#include "base/error.hpp"
#include "ops/generate.hpp"
#include "ops/reduce.hpp"
#include "ops/reshape.hpp"

namespace tilewise {
namespace {

Shape broadcast_shape(Shape a, const Shape& b) {
  ensure(a.size() == b.size(), "operands of a map differ in rank");
  for (int axis = 0; axis < count_of(a); ++axis) {
    ensure(a[axis] == b[axis] || a[axis] == 1 || b[axis] == 1, "operands of a map differ in shape");
    a[axis] = std::max(a[axis], b[axis]);
  }
  return a;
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

Value map(Formula formula, const std::vector<Term>& terms) {
  ensure(count_of(terms) == formula.arity(), "a formula got the wrong number of arguments");
  const Value leader =
      std::ranges::max(terms, {}, [](Term t) { return t.value ? t.value.rank() : -1; }).value;
  ensure(static_cast<bool>(leader), "a map needs a tensor");
  Type type = leader.type();
  Values operands;
  for (const Term& term : terms) {
    Value operand = term.value ? term.value : constant_for(leader, term.number);
    if (operand.rank() == 0) operand = reshape(operand, Shape(leader.rank(), 1));
    ensure(operand.dtype() == type.dtype, "operands of a map differ in type");
    type.shape = broadcast_shape(type.shape, operand.shape());
    operands.push_back(operand);
  }
  return leader.graph().add(std::make_shared<Map>(formula), operands, type);
}

Value map(std::string_view name, const std::vector<Term>& terms) {
  return map(Formula::named(name), terms);
}

Value broadcast(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  ensure(broadcast_shape(x.shape(), shape) == shape, "a broadcast cannot shrink a tensor");
  return x.graph().add(std::make_shared<Map>(Formula::named("Identity")), {x}, {x.dtype(), shape});
}

}  // namespace tilewise
