#include "ops/generate.hpp"

#include "base/error.hpp"

namespace tilewise {

Signature Generator::signature(const NodeTypes& types) const {
  return {types.result(),
          std::vector<Accesses>(types.operands.size()),
          {entrywise(types.result(), types.result())}};
}

std::string Constant::describe() const { return fmt::format("constant {}", value); }

void Constant::evaluate(const NodeTypes&, std::span<const Array>, std::span<Array> results) const {
  std::ranges::fill(results[0].values, value);
}

std::string Iota::describe() const { return fmt::format("iota[{}]", axis); }

void Iota::evaluate(const NodeTypes&, std::span<const Array>, std::span<Array> results) const {
  for_each_position(results[0].shape,
                    [&](const Position& at) { results[0][at] = static_cast<double>(at[axis]); });
}

std::string Random::describe() const {
  return variate == Variate::uniform ? "random uniform" : "random normal";
}

void Random::evaluate(const NodeTypes&, std::span<const Array> operands,
                      std::span<Array> results) const {
  const Shape& shape = results[0].shape;
  stream.fill(variate, static_cast<Index>(operands[0].values[0]),
              static_cast<Index>(operands[1].values[0]) * entries(drop_front(shape)),
              entries(shape), results[0].values.data());
}

Value constant(Graph& graph, double value, Type type) {
  return graph.add(std::make_shared<Constant>(value), {}, std::move(type));
}

Value constant_for(Value other, double value) {
  return constant(other.graph(), value, {other.dtype(), Shape(other.rank(), 1)});
}

Value iota(Graph& graph, const Type& type, int axis) {
  Shape shape(type.shape.size(), 1);
  shape[axis] = type.shape[axis];
  return graph.add(std::make_shared<Iota>(axis), {}, {type.dtype, shape});
}

Value random(Value like, RandomStream stream, Variate variate, Value step, Value first_sample) {
  ensure(step.type() == Type{DType::f64, {}} && first_sample.type() == step.type(),
         "a counter is not a scalar double");
  const Value numbers = like.graph().add(std::make_shared<Random>(stream, variate),
                                         {step, first_sample}, like.type());
  like.graph().hints[numbers.id()].like = like.id();
  return numbers;
}

}  // namespace tilewise
