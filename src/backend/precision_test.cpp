#include <cstdlib>

#include <fmt/format.h>

#include "ops/conv.hpp"
#include "ops/convert.hpp"
#include "ops/gather.hpp"
#include "ops/generate.hpp"
#include "ops/map.hpp"
#include "ops/normalize.hpp"
#include "ops/parameter.hpp"
#include "ops/softmax.hpp"
#include "support/harness.hpp"

namespace tilewise::testing {
namespace {

TEST_SUITE_BEGIN("device");

// cuDNN picks engines by shape and precision. The reference interpreter would take hours on these.
TEST_CASE("a U-Net's convolutions match the CPU's in each precision" *
          doctest::skip(tested_device() == Device::cpu)) {
  const char* enlargement = std::getenv("TILEWISE_TEST_SCALE");
  const Index scale = enlargement == nullptr ? 1 : std::stoi(enlargement);
  const struct {
    Index channels;
    Index filters;
    Index side;
    Window window;
  } cases[] = {{1, 32, 8 * scale, {3, 1, 1}},    {32, 32, 8 * scale, {3, 1, 1}},
               {32, 64, 8 * scale, {3, 2, 1}},   {32, 64, 8 * scale, {2, 2}},
               {32, 4, 8 * scale, {1, 1}},       {128, 128, 2 * scale, {3, 1, 1}},
               {256, 320, 2 + scale, {3, 2, 1}}, {320, 320, 4, {3, 1, 1}}};
  const struct {
    const char* name;
    DType storage;
    double tolerance;
  } precisions[] = {{"fp32", DType::f32, 1e-4},
                    {"tf32", DType::f32, 2e-3},
                    {"fp16", DType::f16, 2e-3},
                    {"bf16", DType::bf16, 1e-2}};
  for (const auto& [channels, filters, side, window] : cases) {
    Graph graph;
    const Shape taps(3, window.size);
    output_with_gradients(conv(
        batch(graph, "x", {2, channels, side, side, side}),
        variable(graph, "w", {DType::f32, joined({filters, channels}, taps)}), Windows(3, window)));
    // Without the objective, which loses digits to cancellation.
    graph.outputs.erase(graph.outputs.begin() + 1);
    Bindings bindings = coarse_bindings(graph);
    const std::vector<Array> expected =
        run_split(graph, bindings, {.threads = 2, .convolutions = Convolutions::exact});
    for (const auto& [name, storage, tolerance] : precisions) {
      std::vector<int> engines;
      const std::vector<Array> found =
          run_split(placed(graph, Device::gpu, storage), bindings,
                    {.gpu = {.tf32 = {name == std::string_view("tf32")}}, .engines = &engines});
      const std::string title =
          fmt::format("{} to {} channels on {}^3, by {} at stride {}, in {}: engines {}", channels,
                      filters, side, window.size, window.stride, name, engines);
      fmt::print("{}\n", title);
      INFO(title);
      for (int i = 0; i < count_of(found); ++i) check_close(found[i], expected[i], tolerance, 0);
    }
  }
}

TEST_CASE("a product and a sum round apart, though they share a kernel") {
  Graph graph = graph_on_tested_device();
  const Value x = batch(graph, "x", {64});
  graph.output(x * x + batch(graph, "y", {64}));
  // The square's last bit, 2^-24, is lost unless the two contract.
  Bindings bindings = {{"x", Array({64}, 1 + 0x1p-12)}, {"y", Array({64}, -1 - 0x1p-11)}};
  CHECK(run_split(graph, bindings)[0].values == std::vector<double>(64, 0));
}

TEST_CASE("a variance keeps its digits beside a large mean and an outlier") {
  for (const Mesh& mesh : {Mesh(), Mesh{.height = 3}}) {
    Graph graph = graph_on_tested_device(mesh);
    const Value x = batch(graph, "x", {2, 8, 37, 61});
    const auto [y, mean, variance] = normalize(x, population_along(x, {2, 3}, 1e-5));
    graph.output(mean);
    graph.output(variance);
    Bindings bindings = coarse_bindings(graph);
    for (double& entry : bindings["x"].values) entry += 20'000;
    bindings["x"].values[0] += 64;
    const std::vector<Array> expected = run_reference(graph, bindings);
    const std::vector<Array> found = run_split(graph, bindings);
    for (const int i : {0, 1}) check_close(found[i], expected[i], 2e-5, 0);
  }
}

TEST_CASE("a block under autocast, with dropout and a cross-entropy, matches the reference") {
  for (const auto& [narrow, mesh] : {std::pair(DType::bf16, Mesh()), {DType::f16, {.width = 2}}}) {
    Graph graph = graph_on_tested_device(mesh);
    const auto cast = [narrow](Value x) { return rounded(x, narrow, true); };
    const auto weights = [&](const char* name, const Shape& shape) {
      return cast(variable(graph, name, {DType::f32, shape}));
    };
    const Value step = input(graph, "step", {DType::f64, {}});
    Value x = cast(batch(graph, "x", {2, 8, 16, 24}));
    x = cast(conv(x, weights("w", {8, 8, 3, 3}), Windows(2, {3, 1, 1})) +
             weights("b", {1, 8, 1, 1}));
    x = cast(map("Tanh", {cast(normalize(x, population_along(x, {2, 3}, 1e-5)).y)}) + x / 4);
    x = cast(x * map("Less", {random(x, {3}, Variate::uniform, step, step), 0.75}));
    const Value labels = convert(batch(graph, "labels", {2, 1, 16, 24}) * 5 + 4, DType::i64);
    output_with_gradients(gather(log_softmax(x, {1}), labels, 1));
    graph.outputs.erase(graph.outputs.begin() + 1);
    Bindings bindings = coarse_bindings(graph);
    const std::vector<Array> expected = run_reference(graph, bindings);
    const std::vector<Array> found = run_split(graph, bindings);
    for (int i = 0; i < count_of(found); ++i)
      check_close(found[i], expected[i], narrow == DType::f16 ? 4e-3 : 3e-2, 0);
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace tilewise::testing
