#include "compiler/features.hpp"

#include "ir/op.hpp"

namespace tilewise {
namespace {

/// The loop over the features of the largest operand that has any.
int inherited_loop(const Graph& graph, const Node& node, const Signature& signature) {
  int loop = Access::no_loop;
  Index largest = 0;
  for (int i = 0; i < count_of(node.operands); ++i) {
    const int axis = graph.hints[node.operands[i]].features;
    const Index size = entries(graph.shape(node.operands[i]));
    if (axis == Split::uncut || size <= largest) continue;
    largest = size;
    loop = signature.operands[i][axis].loop;
  }
  return loop;
}

}  // namespace

void trace_features(Graph& graph) {
  for (const Node& node : graph.nodes) {
    if (node.phase != Phase::forward) continue;
    const Signature signature = node.op->signature(NodeTypes(graph, node));
    const int loop =
        signature.named ? (*signature.named)[filter_axis] : inherited_loop(graph, node, signature);
    Hint& hint = graph.hints[node.results[0]];
    hint.features = follower(signature.results[0], loop);
    // Partial products are then reduce-scattered.
    if (signature.named && hint.empty()) hint.is_batch = true;
  }
}

}  // namespace tilewise
