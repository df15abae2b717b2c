#include "backend/matrices.hpp"

#include <algorithm>

namespace tilewise::matrices {
namespace {

int axis_with(const Axes& labels, int label) {
  return static_cast<int>(std::ranges::find(labels, label) - labels.begin());
}

Axes in_group(const Contract::Labels& labels, Axes sequence, int group) {
  std::erase_if(sequence, [&](int label) { return group_of(labels, label) != group; });
  return sequence;
}

}  // namespace

int group_of(const Contract::Labels& labels, int label) {
  const auto* lacking = std::ranges::find_if(
      labels, [&](const Axes& tensor) { return std::ranges::count(tensor, label) == 0; });
  return static_cast<int>(lacking - labels.begin());
}

Formats contract_formats(const FormatQuery& query) {
  const Contract::Labels& labels = dynamic_cast<const Contract&>(query.op).labels;
  const Shape extents = query.op.signature(query.types).loops;
  std::vector<AxisOrder> orders = query.operands;
  orders.push_back(query.liked.empty() ? row_major_order(count_of(labels[c])) : query.liked);
  const auto labels_in_memory = [&](int tensor) { return select(labels[tensor], orders[tensor]); };

  // The larger of a group's two tensors sets its order. A result with no preference never does.
  Axes by_size = {a, b, c};
  std::ranges::stable_sort(by_size, std::greater<>(), [&](int tensor) {
    return tensor == c && query.liked.empty() ? 0 : entries(select(extents, labels[tensor]));
  });
  std::array<Axes, 3> groups;
  for (const int group : {columns, rows, depth}) {
    groups[group] = in_group(labels, labels_in_memory(by_size[by_size[0] == group ? 1 : 0]), group);
  }

  for (const int tensor : {a, b, c}) {
    const Axes present = significant(labels_in_memory(tensor), extents);
    const auto lies_together = [&](int group) {
      const Axes run = significant(groups[group], extents);
      return run.empty() || !std::ranges::search(present, run).empty();
    };
    const auto [outer, inner] = sides[tensor];
    if (lies_together(outer) && lies_together(inner) &&
        (present.empty() || group_of(labels, present.back()) != batch)) {
      continue;
    }
    orders[tensor] =
        joined(in_group(labels, labels[tensor], batch), joined(groups[outer], groups[inner]));
    for (int& label : orders[tensor]) label = axis_with(labels[tensor], label);
  }
  return {{orders[a], orders[b]}, {orders[c]}, {a, b, c}};
}

Products as_products(const Call& call) {
  const Contract::Labels& labels = op_of<Contract>(call).labels;
  Products products;
  for (Loop& loop : products.sizes) loop.strides.assign(3, 0);
  for (const int label : significant(axis_range(0, count_of(call.loops)), shape_of(call.loops))) {
    const int group = group_of(labels, label);
    Loop& loop = group == batch ? products.batches.emplace_back(Loop{1, Strides(3, 0)})
                                : products.sizes[group];
    for (const int tensor : {a, b, c}) {
      if (tensor == group) continue;
      const Index stride = call.layout(tensor).strides[axis_with(labels[tensor], label)];
      loop.strides[tensor] = loop.extent == 1 ? stride : std::min(loop.strides[tensor], stride);
    }
    loop.extent *= call.loops[label].size();
  }
  return products;
}

}  // namespace tilewise::matrices
