#include "ir/verifier.hpp"

#include "ir/printer.hpp"
#include "ops/transpose.hpp"
#include "support/harness.hpp"

namespace tilewise::testing {
namespace {

TEST_CASE("a graph prints, and the verifier names a node that comes too early") {
  Graph graph;
  graph.output(transpose(batch(graph, "x", {3, 4}), {1, 0}));
  CHECK(format_graph(graph) ==
        "%0: float[3x4] = input 'x'\n%1: float[4x3] = transpose[1, 0](%0)\noutput %1\n");
  CHECK_NOTHROW(verify(graph));
  std::swap(graph.nodes[0], graph.nodes[1]);
  CHECK_THROWS_WITH(verify(graph), doctest::Contains("an operand is undefined: %1"));
}

}  // namespace
}  // namespace tilewise::testing
