#include "ir/op.hpp"

#include "base/error.hpp"

namespace tilewise {

NodeTypes::NodeTypes(const Graph& graph, const Node& node) {
  for (const ValueId value : node.operands) operands.push_back(graph.type(value));
  for (const ValueId value : node.results) results.push_back(graph.type(value));
}

Values Op::gradients(const Backward& /*node*/) const {
  internal_error(fmt::format("'{}' has no gradient", describe()));
}

}  // namespace tilewise
