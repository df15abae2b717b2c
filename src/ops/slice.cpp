#include "ops/slice.hpp"

#include "ops/checks.hpp"
#include "ops/concat.hpp"
#include "ops/reshape.hpp"

namespace tilewise {

std::string Slice::describe() const { return fmt::format("slice[{}] from {}", axis, start); }

Signature Slice::signature(const NodeTypes& types) const {
  const Accesses same = entrywise(types.result(), types.result());
  Signature signature{types.result(), {same}, {same}};
  signature.operands[0][axis] = Access::shifted(axis, start);
  return signature;
}

Values Slice::gradients(const Backward& node) const {
  return {pad(node.dy, axis, start, node.operands[0].extent(axis))};
}

void Slice::evaluate(const NodeTypes& types, std::span<const Array> operands,
                     std::span<Array> results) const {
  for_each_position(types.result(), [&](const Position& at) {
    Position source = at;
    source[axis] += start;
    results[0][at] = operands[0][source];
  });
}

Box Slice::shown(const Box& operand, const Box& result) const {
  Box box = operand;
  box[axis] = {result[axis].begin + start, result[axis].end + start};
  return box;
}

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

Value whole_of_slices(const Values& parts, int axis) {
  Value whole;
  Index end = 0;
  for (const Value part : parts) {
    Value source = part;
    while (Producer<Reshape>(source).op != nullptr) source = Producer<Reshape>(source).operands[0];
    const auto [op, operands] = Producer<Slice>(source);
    if (op == nullptr || source.shape() != part.shape() || op->axis != axis || op->start != end ||
        (whole && whole.id() != operands[0].id()))
      return {};
    whole = operands[0];
    end += part.extent(axis);
  }
  return whole && whole.extent(axis) == end ? whole : Value();
}

}  // namespace tilewise
