#include "ops/generate.hpp"

#include <cmath>

#include "ops/checks.hpp"
#include "ops/convert.hpp"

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

Value constant(Graph& graph, double value, const Type& type) {
  if (!is_floating(type.dtype) && (value != std::trunc(value) || std::abs(value) > 0x1p53))
    reject("the type {} cannot hold the number {}.", name_of(type.dtype), value);
  const Type wide{widened(type.dtype), type.shape};
  return convert(graph.add(std::make_shared<Constant>(value), {}, wide), type.dtype);
}

Value constant_for(Value other, double value) {
  return constant(other.graph(), value, {other.dtype(), Shape(other.rank(), 1)});
}

Value iota(Graph& graph, const Type& type, int axis) {
  check_axis(type.shape, axis);
  Shape shape(type.shape.size(), 1);
  shape[axis] = type.shape[axis];
  return convert(graph.add(std::make_shared<Iota>(axis), {}, {widened(type.dtype), shape}),
                 type.dtype);
}

Value random(Value like, RandomStream stream, Variate variate, Value step, Value first_sample) {
  check_floating(like, "drawing random numbers");
  check_axis(like.shape(), 0);
  if (step.type() != Type{DType::f64, {}} || first_sample.type() != step.type())
    reject("the counters of random numbers must be scalars of type double.");
  const Value numbers = like.graph().add(std::make_shared<Random>(stream, variate),
                                         {step, first_sample}, like.type());
  like.graph().hints[numbers.id()].like = like.id();
  return numbers;
}

}  // namespace tilewise
