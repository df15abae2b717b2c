#include "ops/tessellate.hpp"

#include "ops/convert.hpp"
#include "ops/map.hpp"

namespace tilewise {

Signature Tessellate::signature(const NodeTypes& types) const {
  const Shape& loops = tiled_shape(types);
  const Accesses tiled = entrywise(loops, loops);
  Accesses pattern = entrywise(pattern_shape(types), loops);
  for (int axis = 0; axis < count_of(loops); ++axis) {
    const Index period = pattern_shape(types)[axis];
    if (period != 1 && period != loops[axis]) pattern[axis] = Access::wrapping(axis);
  }
  return adjoint ? Signature{loops, {tiled}, {pattern}} : Signature{loops, {pattern}, {tiled}};
}

Values Tessellate::gradients(const Backward& node) const {
  return {node.y.graph().add(std::make_shared<Tessellate>(!adjoint), {node.dy},
                             node.operands[0].type())};
}

void Tessellate::evaluate(const NodeTypes& types, std::span<const Array> operands,
                          std::span<Array> results) const {
  for_each_position(tiled_shape(types), [&](const Position& at) {
    Position wrapped = at;
    for (int axis = 0; axis < count_of(at); ++axis) wrapped[axis] %= pattern_shape(types)[axis];
    results[0][adjoint ? wrapped : at] += operands[0][adjoint ? at : wrapped];
  });
}

Value tessellate(Value x, const Shape& shape) {
  if (count_of(shape) != x.rank())
    reject("the shape {} cannot tile {}, which has another rank.", x.shape(), shape);
  if (is_small_integer(x.dtype())) return convert(tessellate(widen(x), shape), x.dtype());
  // A plain broadcast fuses into its consumers.
  if (std::ranges::equal(x.shape(), shape, [](Index a, Index b) { return a == 1 || a == b; })) {
    return broadcast(x, shape);
  }
  return x.graph().add(std::make_shared<Tessellate>(false), {x}, {x.dtype(), shape});
}

}  // namespace tilewise
