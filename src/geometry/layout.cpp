#include "geometry/layout.hpp"

#include <algorithm>
#include <functional>
#include <limits>

namespace tilewise {

AxisOrder row_major_order(int rank) { return axis_range(0, rank); }

AxisOrder channels_last_order(int rank) {
  AxisOrder order = row_major_order(rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

AxisOrder significant(AxisOrder order, const Shape& shape) {
  std::erase_if(order, [&](int axis) { return shape[axis] == 1; });
  return order;
}

Layout Layout::dense(DType dtype, const Box& box, const AxisOrder& order) {
  return {dtype, box, select(row_major_strides(select(shape_of(box), order)), inverse(order))};
}

Index Layout::offset_of(const Box& inner) const {
  return dot(corner_of(inner), strides) - dot(corner_of(box), strides);
}

AxisOrder Layout::order() const {
  AxisOrder axes = row_major_order(rank());
  std::ranges::stable_sort(axes, std::greater<>(), [&](int axis) {
    return box[axis].size() == 1 ? std::numeric_limits<Index>::max() : strides[axis];
  });
  return axes;
}

bool Layout::is_dense(const AxisOrder& wanted) const {
  const Axes axes = significant(wanted, shape());
  return volume(box) == 0 || select(strides, axes) == row_major_strides(select(shape(), axes));
}

std::vector<ReshapeGroup> reshape_groups(const Shape& from, const Shape& to) {
  const Axes old_axes = significant(row_major_order(count_of(from)), from);
  const Axes new_axes = significant(row_major_order(count_of(to)), to);
  std::vector<ReshapeGroup> groups;
  // A batch of one sample still has a sample axis, which decides the rank that holds it.
  if (!from.empty() && !to.empty() && from[0] == 1 && to[0] == 1) groups.push_back({{0}, {0}});
  auto next_old = old_axes.begin();
  auto next_new = new_axes.begin();
  while (next_old != old_axes.end()) {
    ReshapeGroup group{{*next_old++}, {*next_new++}};
    while (true) {
      const Index surplus = entries(select(from, group.from)) - entries(select(to, group.to));
      if (surplus == 0) break;
      surplus < 0 ? group.from.push_back(*next_old++) : group.to.push_back(*next_new++);
    }
    groups.push_back(std::move(group));
  }
  return groups;
}

std::optional<AxisOrder> reshaped_order(const Shape& from, const AxisOrder& order,
                                        const Shape& to) {
  const AxisOrder old_order = significant(order, from);
  const std::vector<ReshapeGroup> groups = reshape_groups(from, to);
  AxisOrder new_order = row_major_order(count_of(to));
  std::erase_if(new_order, [&](int axis) { return to[axis] != 1; });
  for (auto axis = old_order.begin(); axis != old_order.end();) {
    const auto group = std::ranges::find(groups, *axis, [](const auto& g) { return g.from[0]; });
    if (group == groups.end()) return std::nullopt;
    const auto [rest, unmatched] =
        std::mismatch(axis, old_order.end(), group->from.begin(), group->from.end());
    if (unmatched != group->from.end()) return std::nullopt;
    new_order = joined(new_order, group->to);
    axis = rest;
  }
  return new_order;
}

}  // namespace tilewise
