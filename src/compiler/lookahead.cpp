#include "compiler/lookahead.hpp"

#include <ranges>

#include "ir/op.hpp"

namespace tilewise {
namespace {

using Penalties = std::vector<std::vector<double>>;

constexpr double impossible = std::numeric_limits<double>::infinity();

/// True if even shards of the loop read about the even shards of the axis.
bool keeps_shards_aligned(const Access& access, Index trips, Index extent, int parts) {
  const Index covered = trips * access.window.stride;
  return access.reach || std::abs(covered - extent) < extent / parts / 2 + access.window.span();
}

/// For each loop: the entries that move from here on, if it is the sharded one.
std::vector<double> costs_of_loops(const Graph& graph, const Node& node, const Signature& signature,
                                   const Penalties& penalties, int parts) {
  std::vector<double> costs;
  for (int loop = 0; loop < count_of(signature.loops); ++loop) {
    double& cost = costs.emplace_back(signature.loops[loop] < parts ? impossible : 0);
    for (int i = 0; i < count_of(node.results); ++i) {
      const ValueId result = node.results[i];
      const int axis = follower(signature.results[i], loop);
      cost += axis == Split::uncut ? static_cast<double>(entries(graph.shape(result))) * parts
                                   : penalties[result][axis];
    }
  }
  return costs;
}

}  // namespace

Penalties later_resharding(const Graph& graph, int parts) {
  Penalties penalties;
  for (ValueId value = 0; value < graph.value_count(); ++value)
    penalties.emplace_back(graph.shape(value).size());
  for (const Node& node : std::views::reverse(graph.nodes)) {
    const Signature signature = node.op->signature({graph, node});
    const std::vector<double> costs = costs_of_loops(graph, node, signature, penalties, parts);
    for (int i = 0; i < count_of(node.operands); ++i) {
      const Shape& shape = graph.shape(node.operands[i]);
      const auto size = static_cast<double>(entries(shape));
      std::vector<double> own(shape.size(), impossible);
      for (int axis = 0; axis < count_of(shape); ++axis) {
        const Access& access = signature.operands[i][axis];
        if (access.loop == Access::no_loop) continue;
        const Index trips = signature.loops[access.loop];
        own[axis] = costs[access.loop];
        if (!keeps_shards_aligned(access, trips, shape[axis], parts))
          own[axis] +=
              size * std::min(static_cast<double>(trips) / static_cast<double>(shape[axis]), 1.0);
      }
      const double least = own.empty() ? impossible : std::ranges::min(own);
      // The maximum over the readers, since a sum would count what they share twice.
      for (int axis = 0; axis < count_of(shape) && least != impossible; ++axis) {
        double& penalty = penalties[node.operands[i]][axis];
        penalty = std::max(penalty, std::min(own[axis] - least, size));
      }
    }
  }
  return penalties;
}

}  // namespace tilewise
