#include "ops/concat.hpp"
#include "ops/conv.hpp"
#include "ops/map.hpp"
#include "ops/parameter.hpp"
#include "ops/slice.hpp"
#include "support/harness.hpp"

namespace tilewise::testing {
namespace {

struct ConvCase {
  const char* why;
  Shape image;
  Index filters;
  Windows windows;
  Index groups = 1;

  /// All three passes. The image and the output lie in wider tensors, and so have gaps.
  Graph graph(const Mesh& mesh, DType dtype) const {
    Graph graph(mesh);
    Shape wider = image;
    wider[1] += 3;
    const Value x = slice(-batch(graph, "x", wider, dtype), 1, {1, 1 + image[1]});
    const Shape filter = joined({filters, image[1] / groups}, window_sizes(windows));
    const Value y = conv(x, variable(graph, "w", {dtype, filter}), windows, groups);
    output_with_gradients(square(concat({y, y * 0.5}, 1)));
    return graph;
  }

  void check(const Mesh& mesh, const RunOptions& options) const {
    Bindings bindings = random_bindings(graph({}, DType::f32));
    // The reference interpreter would take minutes, and other tests hold these kernels to it.
    const std::vector<Array> expected = run_split(graph({}, DType::f64), bindings);
    const auto compare = [&] {
      const std::vector<Array> actual = run_split(graph(mesh, DType::f32), bindings, options);
      for (int output = 0; output < count_of(actual); ++output) {
        CAPTURE(output);
        check_close(actual[output], expected[output], 1e-4);
      }
    };
    options.every_instruction_set ? for_each_instruction_set(compare) : compare();
  }
};

TEST_CASE("each algorithm of convolution is right on every instruction set") {
  const Window three{3, 1, 1};
  const Window halving{3, 2, 1};
  const std::vector<ConvCase> cases = {
      {"depthwise in a volume", {1, 37, 9, 10, 21}, 37, {three, three, three}, 37},
      {"depthwise with more taps than a run", {2, 20, 17, 30}, 20, {{9, 1, 4}, {17, 1, 8}}, 20},
      {"depthwise with a stride", {2, 6, 15, 16, 35}, 6, {halving, {2, 2}, {7, 2, 3}}, 6},
      {"depthwise with a dilation", {1, 3, 200}, 3, {{5, 3, 4, 2}}, 3},
      {"several filters for each channel", {2, 21, 12, 13}, 42, {three, three}, 21},
      {"narrow groups", {2, 44, 18, 19}, 44, {three, three}, 11},
      {"wide groups with a stride", {1, 40, 8, 9, 10}, 36, {halving, halving, halving}, 2},
      {"groups of one tap", {3, 24, 50}, 60, {{}}, 3},
      {"groups with few positions", {1, 64, 3, 3}, 64, {halving, three}, 2},
      {"one tap", {2, 35, 9, 31}, 70, {{}, {}}},
      {"one tap with a stride", {2, 300, 14, 15}, 33, {{1, 2}, {1, 2}}},
      {"patches", {1, 18, 6, 8, 60}, 40, {{2, 2}, {2, 2}, {2, 2}}},
      {"a stride, with long rows", {1, 32, 9, 210}, 35, {halving, halving}},
      {"a filter that leaves the cache", {4, 120, 15, 15}, 150, {halving, halving}},
      {"a dilation", {2, 17, 20, 21}, 18, {{3, 1, 2, 2}, {3, 1, 3, 3}}},
      {"fewer positions than filters", {1, 50, 3, 4, 4}, 60, {three, three, three}},
  };
  for (const ConvCase& c : cases) {
    INFO(std::string(c.why));
    c.check({}, {.threads = 3, .every_instruction_set = true});
    c.check({}, {.threads = 64});
  }
}

TEST_CASE("convolutions are right for random windows, groups and splits") {
  for (int seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const auto axes = static_cast<int>(dice.between(1, 3));
    const auto groups = dice.pick<Index>({1, 1, 2, 5, 18});
    const Index most = groups == 1 ? 40 : dice.pick<Index>({1, 1, 4});
    ConvCase c{"",
               {dice.between(1, 2), groups * dice.between(1, most)},
               groups * dice.between(1, most),
               {},
               groups};
    for (int axis = 0; axis < axes; ++axis) {
      const Window window{dice.between(1, axes == 1 ? 9 : 4), dice.between(1, 3),
                          dice.between(0, 3), dice.pick<Index>({1, 1, 2, 3})};
      c.windows.push_back(window);
      c.image.push_back(std::max(dice.between(1, 90 / (axes * axes)), window.span()));
    }
    c.check(dice.mesh(static_cast<int>(dice.between(1, 6))),
            {.threads = static_cast<int>(dice.between(1, 3)),
             .compile = {.chaining = dice.flip() ? Chaining::at_any_cost : Chaining::worthwhile}});
  }
}

}  // namespace
}  // namespace tilewise::testing
