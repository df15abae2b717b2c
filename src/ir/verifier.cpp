#include "ir/verifier.hpp"

#include "base/error.hpp"
#include "ir/op.hpp"
#include "ir/printer.hpp"

namespace tilewise {
namespace {

/// True if each tensor has an access per axis, and each loop indexes at most one of its axes.
bool fits(const std::vector<Accesses>& tensors, const std::vector<Type>& types, int loops) {
  if (tensors.size() != types.size()) return false;
  for (int i = 0; i < count_of(tensors); ++i) {
    if (tensors[i].size() != types[i].shape.size()) return false;
    std::vector<int> followers(loops, 0);
    for (const Access& access : tensors[i]) {
      if (access.loop == Access::no_loop) continue;
      if (access.loop >= loops || followers[access.loop]++ > 0) return false;
    }
  }
  return true;
}

}  // namespace

void verify(const Graph& graph) {
  std::vector<bool> defined(graph.value_count(), false);
  for (const Node& node : graph.nodes) {
    const auto check = [&](bool holds, std::string_view fault) {
      if (!holds) internal_error(fmt::format("{}: {}", fault, format_node(graph, node)));
    };
    for (const ValueId value : node.operands) check(defined[value], "an operand is undefined");
    for (const ValueId value : node.results) {
      check(!defined[value], "a result is defined twice");
      defined[value] = true;
    }
    const Mesh& mesh = graph.mesh(node);
    check(mesh.first + mesh.ranks() <= graph.ranks(), "the mesh has ranks that the job lacks");
    const NodeTypes types(graph, node);
    const Signature signature = node.op->signature(types);
    const int loops = count_of(signature.loops);
    check(fits(signature.operands, types.operands, loops) &&
              fits(signature.results, types.results, loops),
          "the signature does not fit");
  }
  for (const ValueId value : graph.outputs) ensure(defined[value], "an output is undefined");
  for (const auto [variable, value] : graph.updates) {
    ensure(defined[variable] && defined[value], "an update is undefined");
    ensure(graph.type(variable) == graph.type(value), "an update changes a variable's type");
  }
}

}  // namespace tilewise
