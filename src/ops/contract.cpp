#include "ops/contract.hpp"

#include "base/error.hpp"
#include "ops/checks.hpp"

namespace tilewise {
namespace {

Shape label_extents(const Axes& a_labels, const Shape& a, const Axes& b_labels, const Shape& b) {
  const Axes labels = joined(a_labels, b_labels);
  const Shape extents = joined(a, b);
  Shape by_label(labels.empty() ? 0 : std::ranges::max(labels) + 1, 0);
  for (int i = 0; i < count_of(labels); ++i) {
    const Index known = std::exchange(by_label[labels[i]], extents[i]);
    if (known != 0 && known != extents[i])
      reject("label {} has the extents {} and {}.", labels[i], known, extents[i]);
  }
  return by_label;
}

void check_labels(const Contract::Labels& labels, Value a, Value b) {
  if (count_of(labels[0]) != a.rank() || count_of(labels[1]) != b.rank())
    reject("the shapes {} and {} need a label for each axis, but have {} and {}.", a.shape(),
           b.shape(), labels[0], labels[1]);
  const Axes all = joined(joined(labels[0], labels[1]), labels[2]);
  for (const Axes& own : labels) {
    for (const int label : own) {
      if (label < 0 || (label > 0 && std::ranges::count(all, label - 1) == 0))
        reject("label {} leaves a gap. Number the labels from 0.", label);
      if (std::ranges::count(own, label) > 1) reject("one tensor has label {} twice.", label);
      if (std::ranges::count(all, label) < 2) reject("only one tensor has label {}.", label);
    }
  }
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
  // The weight gradient comes first, so its all-reduce can start and the input can be freed early.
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
  check_floating(a, "a contraction");
  check_same_dtype(a, b, "a contraction");
  check_labels({a_labels, b_labels, result_labels}, a, b);
  const Shape extents = label_extents(a_labels, a.shape(), b_labels, b.shape());
  return a.graph().add(
      std::make_shared<Contract>(Contract::Labels{a_labels, b_labels, result_labels}, named),
      {a, b}, {a.dtype(), select(extents, result_labels)});
}

}  // namespace tilewise
