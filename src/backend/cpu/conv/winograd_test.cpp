#include "ops/composite.hpp"
#include "ops/conv.hpp"
#include "ops/map.hpp"
#include "ops/parameter.hpp"
#include "support/harness.hpp"
#include "transforms/gradients.hpp"

namespace tilewise::testing {
namespace {

/// The error bound, relative to the largest entry.
constexpr double bound = 2e-5;

/// The output and both gradients. The image is an intermediate, so that sharding gives it halos.
Graph convolution(const Mesh& mesh, const Shape& image, Index filters, const Windows& windows,
                  DType dtype = DType::f32) {
  Graph graph(mesh);
  const Value x = map("Relu", {batch(graph, "x", image, dtype)});
  const Value w = variable(graph, "w", {dtype, joined({filters, image[1]}, window_sizes(windows))});
  const Value y = conv(x, w, windows);
  const Value dy = -batch(graph, "dy", y.shape(), dtype);
  const Value seeded = with_gradient(y, {y}, [=](Value) { return Values{dy}; });
  for (const Value output : joined({y}, gradients(seeded, {x, w}))) graph.output(output);
  return graph;
}

TEST_CASE("Winograd's algorithm stays within its bound on random shapes and splits") {
  for (int seed = 0; seed < 150; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const auto axes = static_cast<int>(dice.between(1, 3));
    const Index most_channels = axes == 3 ? 9 : 37;
    Shape image = {dice.between(1, 2), dice.between(1, most_channels)};
    Windows windows;
    for (int axis = 0; axis < axes; ++axis) {
      const auto size = dice.pick<Index>({3, 3, 3, 3, 1, 5});
      windows.push_back({.size = size, .pad = dice.between(0, dice.flip() ? size / 2 : size)});
      image.push_back(std::max(dice.between(1, axes == 1 ? 200 : 26 / axes), size));
    }
    const Mesh mesh = dice.mesh(static_cast<int>(dice.between(1, 6)));
    const Graph graph = convolution(mesh, image, dice.between(1, most_channels), windows);
    check_against_reference(graph, DType::f32,
                            {.threads = static_cast<int>(dice.between(1, 3)),
                             .convolutions = Convolutions::winograd,
                             .tolerance = bound});
  }
}

// The reference interpreter would take minutes here, so these compare with the double kernels.
TEST_CASE("Winograd's algorithm stays within its bound on every schedule and instruction set") {
  const Window three{3, 1, 1};
  const struct {
    const char* why;
    Shape image;
    Index filters;
    Windows windows;
  } cases[] = {
      {"many blocks of tiles", {1, 19, 21, 22, 23}, 37, {three, three, three}},
      {"a filter that streams in chunks", {2, 70, 5, 4, 7}, 52, {three, three, three}},
      {"the same in a plane", {3, 230, 7, 7}, 90, {three, three}},
      {"sums that come back several times", {1, 4, 72, 76, 92}, 8, {three, three, three}},
      {"very many channels", {1, 1024, 8, 12, 12}, 16, {three, three, three}},
      {"five taps", {2, 33, 30, 31}, 20, {{5, 1, 2}, {5, 1, 2}}},
      {"five taps in a volume", {1, 16, 11, 12, 13}, 16, {{5, 1, 2}, {5, 1, 2}, {5, 1, 2}}},
  };
  for (const auto& c : cases) {
    INFO(std::string(c.why));
    const Graph graph = convolution({}, c.image, c.filters, c.windows);
    Bindings bindings = random_bindings(graph);
    const auto expected =
        run_split(convolution({}, c.image, c.filters, c.windows, DType::f64), bindings);
    for_each_instruction_set([&] {
      const auto actual =
          run_split(graph, bindings, {.threads = 2, .convolutions = Convolutions::winograd});
      for (int i = 0; i < count_of(actual); ++i) check_close(actual[i], expected[i], bound);
    });
  }
}

TEST_CASE("exact convolutions of small integers are exact, and fast ones need not be") {
  const Graph graph = convolution({}, {1, 32, 24, 24}, 32, {{3, 1, 1}, {3, 1, 1}});
  Bindings bindings = random_bindings(graph);
  for (auto& [name, array] : bindings) {
    for (double& value : array.values) value = std::round(4 * value);
  }
  const auto exact = run_split(graph, bindings, {.convolutions = Convolutions::exact});
  const auto fast = run_split(graph, bindings);
  const auto is_whole = [](double value) { return value == std::round(value); };
  for (int i = 0; i < count_of(exact); ++i) {
    CHECK(std::ranges::all_of(exact[i].values, is_whole));
    CHECK_FALSE(std::ranges::all_of(fast[i].values, is_whole));
    check_close(fast[i], exact[i], bound);
  }
}

}  // namespace

}  // namespace tilewise::testing
