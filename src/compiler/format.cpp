#include "compiler/format.hpp"

#include <ranges>

#include "ops/concat.hpp"
#include "ops/contract.hpp"
#include "ops/conv.hpp"
#include "ops/fused.hpp"
#include "ops/parameter.hpp"
#include "ops/reshape.hpp"
#include "ops/transpose.hpp"

namespace tilewise {

namespace {

/// For each value that is transposed and then reshaped, the axis order that avoids a copy.
std::vector<AxisOrder> orders_for_views(const Graph& graph) {
  std::vector<bool> is_reshaped(graph.value_count(), false);
  std::vector<AxisOrder> orders(graph.value_count());
  for (const Node& node : std::views::reverse(graph.nodes)) {
    const auto* view = op_as<ViewOp>(node);
    if (view == nullptr) continue;
    const ValueId operand = node.operands[0];
    if (op_as<Reshape>(node) != nullptr) {
      is_reshaped[operand] = true;
    } else if (is_reshaped[node.results[0]]) {
      const AxisOrder plain = row_major_order(count_of(graph.shape(operand)));
      orders[operand] = inverse(view->orders({graph, node}, plain).result);
    }
  }
  return orders;
}

/// True if a product replaces one axis of this operand, as a Fourier transform's does.
bool replaces_one_axis(const Node& node, ValueId operand) {
  const auto* product = op_as<Contract>(node);
  if (product == nullptr || product->named || operand != node.operands[0]) return false;
  const auto& [own, matrix, result] = product->labels;
  if (matrix.size() != 2 || own.size() != result.size()) return false;
  Axes replaced = own;
  std::ranges::replace(replaced, matrix[0], matrix[1]);
  return replaced == result;
}

/// For each value, channels last if it reaches a convolution through only maps, views,
/// concatenations and transforms along an axis.
std::vector<AxisOrder> orders_for_convolutions(const Graph& graph) {
  std::vector<AxisOrder> orders(graph.value_count());
  for (const Node& node : std::views::reverse(graph.nodes)) {
    const ValueId result =
        std::ranges::max(node.results, {}, [&](ValueId one) { return orders[one].size(); });
    const AxisOrder& wanted = orders[result];
    const Shape& shape = graph.shape(result);
    for (const ValueId operand : node.operands) {
      const Shape& own = graph.shape(operand);
      if (const auto* conv = op_as<Conv>(node)) {
        if (conv->computes == Conv::y && operand == node.operands[0])
          orders[operand] = channels_last_order(count_of(own));
      } else if (wanted.empty() || node.phase != Phase::forward) {
        continue;
      } else if ((op_as<Fused>(node) != nullptr && own == shape) ||
                 op_as<Concat>(node) != nullptr || replaces_one_axis(node, operand)) {
        orders[operand] = wanted;
      } else if (op_as<Reshape>(node) != nullptr) {
        orders[operand] = reshaped_order(shape, wanted, own).value_or(AxisOrder());
      } else if (const auto* view = op_as<Transpose>(node)) {
        orders[operand] = select(view->axes, wanted);
      }
    }
  }
  return orders;
}

}  // namespace

FormatPlan choose_formats(const Graph& graph, const Partition& partition,
                          const Backends& backends) {
  FormatPlan plan{
      choose_storage(graph, &partition), {}, std::vector<AxisOrder>(graph.value_count())};
  const std::vector<AxisOrder> for_views = orders_for_views(graph);
  const std::vector<AxisOrder> for_convolutions = orders_for_convolutions(graph);
  const auto liked_order = [&](const Node& node) {
    ValueId value = node.results[0];
    if (op_as<Contract>(node) != nullptr && !for_convolutions[value].empty())
      return for_convolutions[value];
    if (!for_views[value].empty()) return for_views[value];
    while (plan.orders[value].empty() && graph.hints[value].like != no_value) {
      value = graph.hints[value].like;
    }
    return plan.orders[value];
  };
  for (const Node& node : graph.nodes) {
    const NodeTypes types(graph, node);
    const std::vector<AxisOrder> present = select(plan.orders, node.operands);
    Formats formats;
    if (op_as<Parameter>(node) != nullptr) {
      formats.results = {row_major_order(count_of(types.result()))};
    } else if (const auto* view = op_as<ViewOp>(node)) {
      const auto [operand, result] = view->orders(types, present[0]);
      formats = {{operand}, {result}};
    } else {
      formats =
          backends[graph.device(node)]->formats({*node.op, types, present, liked_order(node)});
    }
    for (int i = 0; i < count_of(node.results); ++i) {
      plan.orders[node.results[i]] = formats.results[i];
    }
    plan.nodes.push_back(std::move(formats));
  }
  return plan;
}

}  // namespace tilewise
