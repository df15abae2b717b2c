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

namespace tilewise::testing {
namespace {

// These are large enough for several blocks, ragged edges and more than one thread.
TEST_CASE("kernels match the reference on several threads and every instruction set") {
  const auto other = [](Value x, const Shape& shape) {
    return variable(x.graph(), "w", {x.dtype(), shape});
  };
  const struct {
    const char* why;
    Shape shape;
    std::function<Value(Value)> build;
  } cases[] = {
      {"transposition with ragged blocks",
       {261, 303},
       [](Value x) { return transpose(x, {1, 0}); }},
      {"transposition with three channels",
       {3, 9001},
       [](Value x) { return transpose(x, {1, 0}); }},
      {"transposition that keeps rows",
       {30, 40, 21},
       [](Value x) { return transpose(x, {1, 0, 2}); }},
      {"conversion",
       {131, 203},
       [](Value x) { return convert(convert(x, DType::f64), x.dtype()); }},
      {"rows longer than a block",
       {9, 2900},
       [&](Value x) { return x * other(x, {1, 2900}) - mean(x, {1}); }},
      {"short rows", {4001, 6}, [&](Value x) { return (x - max(x, {0})) * other(x, {1, 6}); }},
      {"a reduced middle axis",
       {7, 50, 70},
       [](Value x) { return sum(square(x), {1}) + max(x, {0, 2}); }},
      {"tessellation past a chunk",
       {2, 3, 2500},
       [](Value x) { return tessellate(x, {2, 4, 5100}); }},
      {"tessellation of short rows", {5, 3}, [](Value x) { return tessellate(x, {23, 1100}); }},
      {"padding", {100, 200}, [](Value x) { return pad(concat({x, square(x)}, 1), 0, 3, 110); }},
      {"a stack of products",
       {6, 30, 40},
       [&](Value x) {
         return contract(x, {0, 1, 3}, other(x, {6, 33, 40}), {0, 2, 3}, {0, 1, 2});
       }},
      {"a product whose stack is innermost",
       {9, 8, 3},
       [&](Value x) { return contract(x, {1, 3, 0}, other(x, {8, 3, 7}), {3, 0, 2}, {2, 1, 0}); }},
      {"overlapping maxima across slabs",
       {1, 15, 55, 30},
       [](Value x) { return pool(x, PoolMode::max, {{3, 2, 1}, {3, 2, 1}}); }},
      {"means in a volume",
       {1, 19, 10, 12, 11},
       [](Value x) { return pool(x, PoolMode::average_inside, {{2, 2}, {3, 2, 1}, {2, 3}}); }},
      {"a convolution of many positions",
       {1, 2, 6000},
       [&](Value x) { return conv(x, other(x, {1, 2, 7}), {{7, 1, 3}}); }},
      {"a filter gradient over blocks of channels",
       {2, 48, 13, 12},
       [&](Value x) { return conv(x, other(x, {2, 48, 3, 2}), {{3, 1, 1}, {2, 2, 1}}); }},
      {"a filter that threads share out",
       {1, 256, 1, 1},
       [&](Value x) { return conv(x, other(x, {65, 256, 3, 3}), {{3, 1, 1}, {3, 1, 1}}); }},
      {"a product of several blocks",
       {3, 290},
       [&](Value x) { return contract(x, {0, 2}, other(x, {1100, 290}), {1, 2}, {0, 1}); }},
      {"a deep product that threads share out",
       {900, 13},
       [&](Value x) { return contract(x, {2, 0}, other(x, {900, 21}), {2, 1}, {0, 1}); }},
      {"a first layer with a stride, in several bands",
       {1, 3, 70, 530},
       [&](Value x) { return conv(x, other(x, {5, 3, 3, 4}), {{3, 2, 1}, {4, 2, 1}}); }},
      {"maxima that tile the image",
       {2, 27, 8, 12},
       [](Value x) { return pool(x, PoolMode::max, {{2, 2}, {3, 3}}); }},
      {"rows that a mask repeats",
       {70, 64},
       [&](Value x) { return square(x - other(x, {1, 64})); }},
      {"random numbers",
       {3, 2500},
       [](Value x) {
         return x * random(x, {7}, Variate::normal, input(x.graph(), "step", {DType::f64, {}}),
                           input(x.graph(), "first", {DType::f64, {}}));
       }},
  };
  for (const auto& c : cases) {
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

TEST_CASE("a long float sum keeps its digits") {
  Graph graph;
  graph.output(sum(variable(graph, "x", {DType::f32, {1 << 22}}), {0}));
  Bindings bindings = {{"x", Array({1 << 22}, 0.1F)}};
  CHECK(run_split(graph, bindings)[0].values[0] ==
        doctest::Approx(0.1F * double{1 << 22}).epsilon(5e-7));
}

TEST_CASE("the first of equal maxima takes a pooling's gradient") {
  Graph graph;
  output_with_gradients(pool(batch(graph, "x", {1, 1, 4}), PoolMode::max, {{3, 1, 1}}));
  Bindings bindings = {{"x", {{1, 1, 4}, {-2, -2, -2, -5}}},
                       {"seed", {{1, 1, 4}, {1, 10, 100, 1000}}}};
  const std::vector<Array> outputs = run_split(graph, bindings);
  CHECK(outputs[0].values == std::vector<double>{-2, -2, -2, -2});
  CHECK(outputs[2].values == std::vector<double>{11, 100, 1000, 0});
}

}  // namespace
}  // namespace tilewise::testing
