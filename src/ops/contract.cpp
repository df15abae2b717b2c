#include "ops/contract.hpp"

#include "base/error.hpp"

namespace tilewise {
namespace {

Shape label_extents(const Axes& a_labels, const Shape& a, const Axes& b_labels, const Shape& b) {
  const Axes labels = joined(a_labels, b_labels);
  const Shape extents = joined(a, b);
  ensure(labels.size() == extents.size(), "a contraction needs a label for each axis");
  Shape by_label(std::ranges::max(labels) + 1, 0);
  for (int i = 0; i < count_of(labels); ++i) {
    const Index known = std::exchange(by_label[labels[i]], extents[i]);
    ensure(known == 0 || known == extents[i], "axes with one label differ in extent");
  }
  return by_label;
}

}  // namespace

std::string Contract::describe() const {
  return fmt::format("contract{}{}->{}", labels[0], labels[1], labels[2]);
}

Signature Contract::signature(const NodeTypes& types) const {
  const Shape loops = label_extents(labels[0], types.operand(0), labels[1], types.operand(1));
  const Accesses all = entrywise(loops, loops);
  return {.loops = loops,
          .operands = {select(all, labels[0]), select(all, labels[1])},
          .results = {select(all, labels[2])},
          .named = named,
          .work = 2};
}

Values Contract::gradients(const Backward& node) const {
  const auto& [a, b, y] = labels;
  // The weights' gradient comes first: it can start to travel, and the input may then be freed.
  const Value db = contract(node.operands[0], a, node.dy, y, b, named);
  return {contract(node.dy, y, node.operands[1], b, a, named), db};
}

void Contract::evaluate(const NodeTypes& types, std::span<const Array> operands,
                        std::span<Array> results) const {
  for_each_position(signature(types).loops, [&](const Position& at) {
    results[0][select(at, labels[2])] +=
        operands[0][select(at, labels[0])] * operands[1][select(at, labels[1])];
  });
}

Value contract(Value a, const Axes& a_labels, Value b, const Axes& b_labels,
               const Axes& result_labels, std::optional<PerMeshAxis> named) {
  ensure(a.dtype() == b.dtype(), "operands of a contraction differ in type");
  const Shape extents = label_extents(a_labels, a.shape(), b_labels, b.shape());
  const Axes all = joined(joined(a_labels, b_labels), result_labels);
  for (const int label : axis_range(0, count_of(extents))) {
    ensure(std::ranges::count(all, label) >= 2, "a label appears in one tensor only");
  }
  return a.graph().add(
      std::make_shared<Contract>(Contract::Labels{a_labels, b_labels, result_labels}, named),
      {a, b}, {a.dtype(), select(extents, result_labels)});
}

}  // namespace tilewise
