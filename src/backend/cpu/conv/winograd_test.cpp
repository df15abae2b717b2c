#include "ops/conv.hpp"
#include "ops/parameter.hpp"
#include "ops/slice.hpp"
#include "support/harness.hpp"

namespace tilewise::testing {
namespace {

constexpr double bound = 2e-5;

Graph convolution(const Mesh& mesh, const Shape& image, Index filters, const Windows& windows) {
  Graph graph(mesh);
  const Value x = batch(graph, "x", image);
  const Shape filter = joined({filters, image[1]}, window_sizes(windows));
  output_with_gradients(conv(x, variable(graph, "w", {DType::f32, filter}), windows));
  return graph;
}

TEST_CASE("Winograd's algorithm stays within its bound on random shapes and splits") {
  for (int seed = 0; seed < 150; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const auto axes = static_cast<int>(dice.between(1, 3));
    Shape image = {dice.between(1, 2), dice.between(1, axes == 3 ? 9 : 37)};
    Windows windows;
    for (int axis = 0; axis < axes; ++axis) {
      const auto size = dice.pick<Index>({3, 3, 3, 3, 1, 5});
      windows.push_back({.size = size, .pad = dice.between(0, dice.flip() ? size / 2 : size)});
      image.push_back(std::max(dice.between(1, axes == 1 ? 200 : 26 / axes), size));
    }
    const Graph graph = convolution(dice.mesh(static_cast<int>(dice.between(1, 6))), image,
                                    dice.between(1, axes == 3 ? 9 : 37), windows);
    check_against_reference(graph, DType::f32,
                            {.threads = static_cast<int>(dice.between(1, 3)),
                             .convolutions = Convolutions::winograd,
                             .tolerance = bound});
  }
}

}  // namespace

}  // namespace tilewise::testing
