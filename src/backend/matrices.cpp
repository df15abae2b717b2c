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

/// A product is worth a call of its own if its innermost side has this many entries.
constexpr Index least_side = 16;

/// The labels of the rows or the columns that lie outside the matrix's other side, if more of them
/// lie inside. `present` are one tensor's labels from the outermost.
Axes outer_labels(const Contract::Labels& labels, const Axes& present, const Shape& extents) {
  const int group = present.empty() ? batch : group_of(labels, present.back());
  if (group != rows && group != columns) return {};
  const auto inner = std::find_if(present.rbegin(), present.rend(), [&](int label) {
                       return group_of(labels, label) != group;
                     }).base();
  const bool is_wide = entries(select(extents, Axes(inner, present.end()))) >= least_side;
  return is_wide ? in_group(labels, {present.begin(), inner}, group) : Axes();
}

}  // namespace

int group_of(const Contract::Labels& labels, int label) {
  const auto* lacking = std::ranges::find_if(
      labels, [&](const Axes& tensor) { return std::ranges::count(tensor, label) == 0; });
  return static_cast<int>(lacking - labels.begin());
}

Formats contract_formats(const FormatQuery& query, bool loops_outer_axes) {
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
  const Axes looped =
      loops_outer_axes
          ? outer_labels(labels, significant(labels_in_memory(by_size[0]), extents), extents)
          : Axes();
  const auto is_looped = [&](int label) { return std::ranges::count(looped, label) > 0; };
  std::array<Axes, 3> groups;
  for (const int group : {columns, rows, depth}) {
    groups[group] = in_group(labels, labels_in_memory(by_size[by_size[0] == group ? 1 : 0]), group);
    std::erase_if(groups[group], is_looped);
  }

  for (const int tensor : {a, b, c}) {
    const Axes present = significant(labels_in_memory(tensor), extents);
    const auto lies_together = [&](int group) {
      const Axes run = significant(groups[group], extents);
      return run.empty() || !std::ranges::search(present, run).empty();
    };
    const auto [outer, inner] = sides[tensor];
    const auto is_batch = [&](int label) {
      return group_of(labels, label) == batch || is_looped(label);
    };
    const bool has_no_order = tensor == c && query.liked.empty() && !looped.empty();
    if (lies_together(outer) && lies_together(inner) && !has_no_order &&
        (present.empty() || !is_batch(present.back()))) {
      continue;
    }
    // The side whose outer axes are looped stays innermost.
    const bool is_flipped = !looped.empty() && group_of(labels, looped[0]) == outer;
    orders[tensor] = labels[tensor];
    std::erase_if(orders[tensor], std::not_fn(is_batch));
    orders[tensor] = joined(orders[tensor], is_flipped ? joined(groups[inner], groups[outer])
                                                       : joined(groups[outer], groups[inner]));
    for (int& label : orders[tensor]) label = axis_with(labels[tensor], label);
  }
  return {{orders[a], orders[b]}, {orders[c]}, {a, b, c}};
}

Products as_products(const Call& call) {
  const Contract::Labels& labels = op_of<Contract>(call).labels;
  Products products;
  for (Loop& loop : products.sizes) loop.strides.assign(3, 0);
  std::vector<std::pair<int, Loop>> loops;
  for (const int label : significant(axis_range(0, count_of(call.loops)), shape_of(call.loops))) {
    Loop loop{call.loops[label].size(), Strides(3, 0)};
    const int group = group_of(labels, label);
    for (const int tensor : {a, b, c}) {
      if (tensor != group)
        loop.strides[tensor] = call.layout(tensor).strides[axis_with(labels[tensor], label)];
    }
    if (group == batch)
      products.batches.push_back(std::move(loop));
    else
      loops.emplace_back(group, std::move(loop));
  }
  // A unit stride must be part of a matrix.
  std::ranges::stable_sort(loops, {}, [](const auto& each) {
    const Strides& strides = each.second.strides;
    return std::min(strides[(each.first + 1) % 3], strides[(each.first + 2) % 3]);
  });
  const auto fixed = std::ssize(products.batches);
  for (const auto& [group, loop] : loops) {
    Loop& side = products.sizes[group];
    const auto continues = [&](Index outer, Index inner) { return outer == inner * side.extent; };
    if (side.extent == 1) {
      side = loop;
    } else if (std::ranges::equal(loop.strides, side.strides, continues)) {
      side.extent *= loop.extent;
    } else {
      ensure(group != depth, "the summed axes of a contraction are not adjacent");
      products.batches.insert(products.batches.begin() + fixed, loop);
    }
  }
  return products;
}

}  // namespace tilewise::matrices
