#include "ops/concat.hpp"

#include "base/error.hpp"
#include "ops/checks.hpp"
#include "ops/convert.hpp"
#include "ops/slice.hpp"

namespace tilewise {
namespace {

Type with_extent(Type type, int axis, Index extent) {
  type.shape[axis] = extent;
  return type;
}

}  // namespace

std::string Concat::describe() const { return fmt::format("concat[{}] at {}", axis, starts); }

Signature Concat::signature(const NodeTypes& types) const {
  const Accesses same = entrywise(types.result(), types.result());
  Signature signature{types.result(), {}, {same}};
  for (const Index start : starts) {
    signature.operands.emplace_back(same)[axis] = Access::shifted(axis, -start);
  }
  return signature;
}

Values Concat::gradients(const Backward& node) const {
  Values parts;
  for (int i = 0; i < count_of(starts); ++i) {
    parts.push_back(slice(node.dy, axis, {starts[i], starts[i] + node.operands[i].extent(axis)}));
  }
  return parts;
}

void Concat::evaluate(const NodeTypes& types, std::span<const Array> operands,
                      std::span<Array> results) const {
  for (int i = 0; i < count_of(starts); ++i) {
    for_each_position(types.operand(i), [&](const Position& at) {
      Position target = at;
      target[axis] += starts[i];
      results[0][target] = operands[i][at];
    });
  }
}

Value concat(const Values& parts, int axis) {
  if (parts.empty()) reject("a concatenation needs a tensor.");
  const Value first = parts.front();
  check_axis(first.shape(), axis);
  if (parts.size() == 1) return first;
  Values operands;
  std::vector<Index> starts;
  Index extent = 0;
  for (const Value part : parts) {
    check_same_dtype(first, part, "a concatenation");
    if (part.rank() != first.rank() ||
        with_extent(part.type(), axis, 0) != with_extent(first.type(), axis, 0))
      reject("the shapes {} and {} cannot be concatenated along axis {}.", first.shape(),
             part.shape(), axis);
    operands.push_back(widen(part));
    starts.push_back(std::exchange(extent, extent + part.extent(axis)));
  }
  return convert(first.graph().add(std::make_shared<Concat>(axis, starts), operands,
                                   with_extent(operands[0].type(), axis, extent)),
                 first.dtype());
}

Value pad(Value x, int axis, Index before, Index extent) {
  check_axis(x.shape(), axis);
  if (before < 0 || before + x.extent(axis) > extent)
    reject("{} entries after {} zeros do not fit an extent of {}.", x.extent(axis), before, extent);
  if (is_small_integer(x.dtype())) return convert(pad(widen(x), axis, before, extent), x.dtype());
  return x.graph().add(std::make_shared<Concat>(axis, std::vector{before}), {x},
                       with_extent(x.type(), axis, extent));
}

}  // namespace tilewise
