#include "ops/concat.hpp"

#include "base/error.hpp"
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
  const Value first = parts.front();
  if (parts.size() == 1) return first;
  std::vector<Index> starts;
  Index extent = 0;
  for (const Value part : parts) {
    ensure(with_extent(part.type(), axis, 0) == with_extent(first.type(), axis, 0),
           "the parts of a concatenation do not match");
    starts.push_back(std::exchange(extent, extent + part.extent(axis)));
  }
  return first.graph().add(std::make_shared<Concat>(axis, starts), parts,
                           with_extent(first.type(), axis, extent));
}

Value pad(Value x, int axis, Index before, Index extent) {
  ensure(before >= 0 && before + x.extent(axis) <= extent, "padding cannot be negative");
  return x.graph().add(std::make_shared<Concat>(axis, std::vector{before}), {x},
                       with_extent(x.type(), axis, extent));
}

}  // namespace tilewise
