#include <numeric>

#include "ops/concat.hpp"
#include "ops/contract.hpp"
#include "ops/conv.hpp"
#include "ops/convert.hpp"
#include "ops/generate.hpp"
#include "ops/map.hpp"
#include "ops/parameter.hpp"
#include "ops/pool.hpp"
#include "ops/reduce.hpp"
#include "ops/tessellate.hpp"
#include "ops/transpose.hpp"
#include "support/harness.hpp"
#include "support/kernel_cases.hpp"

namespace tilewise::testing {
namespace {

TEST_CASE("kernels match the reference on several threads and every instruction set") {
  for (const KernelCase& c : kernel_cases()) {
    for (const DType dtype : {DType::f32, DType::f64}) {
      INFO(std::string(c.why), " in ", std::string(name_of(dtype)));
      Graph graph;
      output_with_gradients(c.build(batch(graph, "x", c.shape, dtype)));
      check_against_reference(graph, dtype, {.threads = 3, .every_instruction_set = true});
    }
  }
}

TEST_CASE("large permutations put every entry in its place") {
  for (int seed = 0; seed < 15; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const DType dtype = seed % 3 == 0 ? DType::f32 : DType::f64;
    Shape shape = dice.shape(1 + seed % 5, seed % 5 < 2 ? 400 : 19);
    shape.insert(shape.begin() + dice.between(0, std::ssize(shape)),
                 ceil_div((Index{8} << 20) / size_of(dtype), entries(shape)));
    const Axes axes = dice.permutation(count_of(shape));
    Graph graph;
    graph.output(transpose(variable(graph, "x", {dtype, shape}), axes));
    Bindings bindings = {{"x", Array(shape)}};
    std::iota(bindings["x"].values.begin(), bindings["x"].values.end(), 0);
    const Array moved = run_split(graph, bindings, {.threads = 3})[0];
    const Strides strides = select(row_major_strides(shape), axes);
    Index misplaced = 0;
    auto entry = moved.values.begin();
    for_each_position(moved.shape, [&](const Position& at) {
      misplaced += *entry++ == static_cast<double>(dot(at, strides)) ? 0 : 1;
    });
    CHECK(misplaced == 0);
  }
}

TEST_CASE("a result that is written past the cache is whole") {
  const Shape shape = {3, 1'400'003};
  Graph graph;
  graph.output(variable(graph, "x", {DType::f64, shape}) * 2 + 1);
  Bindings bindings = {{"x", Array(shape)}};
  std::iota(bindings["x"].values.begin(), bindings["x"].values.end(), 0);
  Array expected = bindings["x"];
  for (double& value : expected.values) value = 2 * value + 1;
  check_close(run_split(graph, bindings, {.threads = 2})[0], expected, 0);
}

}  // namespace
}  // namespace tilewise::testing
