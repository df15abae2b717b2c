#include "base/error.hpp"
#include "comm/mpi.hpp"
#include "lbann/layers/registry.hpp"
#include "ops/conv.hpp"
#include "ops/map.hpp"
#include "ops/parameter.hpp"
#include "ops/pool.hpp"
#include "planner/graph_planner.hpp"
#include "support/random_network.hpp"

namespace tilewise::testing {
namespace {

TEST_CASE("split windows match unsplit ones") {
  const struct {
    const char* why;
    Index rows;
    Window window;
    int ranks;
  } cases[] = {
      {"uneven tiles", 11, {.size = 3, .pad = 1}, 3},
      {"even kernel", 8, {.size = 4, .pad = 1}, 2},
      {"7 wide with stride 2", 17, {.size = 7, .stride = 2, .pad = 3}, 3},
      {"stride skips rows", 9, {.size = 1, .stride = 3}, 2},
      {"stride leaves rows over", 12, {.size = 3, .stride = 4}, 2},
      {"halo spans two ranks", 8, {.size = 7, .pad = 3}, 4},
      {"more ranks than rows", 3, {.size = 3, .pad = 1}, 5},
      {"dilation", 9, {.size = 3, .pad = 2, .dilation = 3}, 4},
      {"a tile wholly in the padding", 2, {.size = 2, .pad = 4}, 4},
  };
  for (const auto& c : cases) {
    for (const std::string kind : {"convolution", "deconvolution", "max pooling", "mean pooling"}) {
      if (kind.ends_with("pooling") && (c.window.dilation > 1 || c.window.pad >= c.window.size))
        continue;
      INFO(kind, ": ", std::string(c.why));
      Graph graph({.height = c.ranks});
      const Windows windows = {c.window, {.size = 2}};
      const Shape image = {2, 3, c.rows, 4};
      const Value w = variable(graph, "w", {DType::f32, {3, 3, c.window.size, 2}});
      const Value x =
          -batch(graph, "x", kind == "deconvolution" ? windowed_shape(image, windows) : image);
      if (kind.ends_with("pooling")) {
        output_with_gradients(
            pool(x, kind == "max pooling" ? PoolMode::max : PoolMode::average_inside, windows));
      } else {
        output_with_gradients(kind == "convolution" ? conv(x, w, windows)
                                                    : conv_transpose(x, w, image, windows));
      }
      check_against_reference(graph, DType::f32);
    }
  }
}

TEST_CASE("a tile of one column is made contiguous for a kernel that needs it") {
  Graph graph({.width = 3});
  const Value x = variable(graph, "x", {DType::f32, {1, 8, 3}});
  const Value y = pool(x, PoolMode::max, {{}});
  graph.hints[y.id()].is_batch = true;
  output_with_gradients(y);
  check_against_reference(graph, DType::f32);
}

TEST_CASE("splits that have tripped up other tools match the reference") {
  const std::string strided = "{ out_channels: 5 kernel_size: 3 stride: 2 padding: 1 }";
  const struct {
    const char* why;
    Index samples;
    Shape sample;
    std::string layer;
    Mesh mesh;
  } cases[] = {
      {"batch norm with a rank that has no samples",
       2,
       {3, 4},
       "batch_normalization {}",
       {.sample = 3}},
      {"the same, beside a spatial split",
       1,
       {3, 5, 4},
       "batch_normalization {}",
       {.sample = 2, .height = 2}},
      {"stride 2 with samples and filters",
       3,
       {3, 5, 6, 7},
       "convolution " + strided,
       {.sample = 2, .filter = 2}},
      {"its adjoint", 3, {3, 3, 4}, "deconvolution " + strided, {.sample = 2, .filter = 3}},
      {"channels, filters and space",
       1,
       {3, 9, 4},
       "convolution " + strided,
       {.channel = 2, .filter = 2, .height = 2}},
      {"an axis split one way", 2, {2, 6, 5}, "convolution " + strided, {.height = 1, .width = 2}},
      {"an axis of one entry", 2, {2, 1, 5}, "convolution " + strided, {.height = 2, .width = 2}},
      {"one entry per tile under circular padding",
       1,
       {2, 4, 2},
       "padding { mode: 'circular' before: 1 after: [3, 2] }",
       {.height = 4, .width = 2}},
      {"a reflection that passes the neighbour",
       1,
       {2, 5},
       "padding { mode: 'reflect' before: 4 after: 3 }",
       {.width = 5}},
      {"groups that straddle the channel tiles",
       2,
       {6, 5},
       "group_norm { num_groups: 2 scale: true }",
       {.channel = 4, .width = 2}},
  };
  for (const auto& c : cases) {
    INFO(std::string(c.why));
    Network net;
    net.add({net.add({net.input(c.sample)}, "elu {}")}, c.layer);
    Graph graph = net.graph(c.samples, c.mesh.ranks(), c.mesh);
    output_with_gradients(last_output(graph));
    check_against_reference(graph, DType::f32);
  }
}

TEST_CASE("a split layer feeds two unsplit ones") {
  Network net;
  const std::string split = net.add({net.input({2, 9, 6})},
                                    "parallel_strategy { height_groups: 2 width_groups: 2 } "
                                    "convolution { out_channels: 3 kernel_size: 3 }");
  net.add({net.add({split}, "elu {}"),
           net.add({split}, "convolution { out_channels: 3 kernel_size: 1 }")},
          "hadamard {}");
  Graph graph = net.graph(3, 4, std::nullopt);
  output_with_gradients(last_output(graph));
  check_against_reference(graph, DType::f32);
}

TEST_CASE("group norm on uneven tiles keeps its digits where the mean is 1000 deviations") {
  Network net;
  net.add({net.input({4, 7, 11, 5})}, "group_norm { num_groups: 2 scale: true bias: true }");
  Graph graph = net.graph(2, 6, Mesh{.depth = 2, .height = 3});
  output_with_gradients(last_output(graph));
  Bindings bindings = random_bindings(graph);
  for (double& x : bindings["x0"].values) x = static_cast<float>(1000 + x * std::sqrt(3));
  const std::vector<Array> expected = run_reference(graph, bindings);
  const std::vector<Array> actual = run_split(graph, bindings);
  // A float holds the mean to 6e-5 deviations. Summing raw squares would be wrong by a tenth.
  for (int i = 0; i < count_of(expected); ++i) check_close(actual[i], expected[i], 3e-4);
}

void check_random_case(int seed, int ranks, Communicator* world = nullptr) {
  const RandomCase c(seed, ranks);
  INFO(fmt::format("seed {}: {}", seed, c.describe()));
  RunOptions options{.compile = c.options, .world = world};
  // Tensors this small would never get these of their own accord.
  if (seed % 3 > 0) options.compile.chaining = Chaining::at_any_cost;
  if (seed % 5 > 2) options.convolutions = Convolutions::winograd;
  if (ranks == 1) options.threads = 3;
  check_against_reference(c.graph(), c.dtype, options);
}

TEST_CASE("random networks on random meshes match the reference") {
  for (int seed = 0; seed < 1000; ++seed) check_random_case(seed, 1 + seed / 2 % 8);
}

TEST_CASE("random networks match the reference when cuts follow an input") {
  for (int seed = 0; seed < 300; ++seed) {
    const int ranks = 2 + seed % 7;
    const RandomCase c(seed, 1);
    Mesh mesh;
    for (int choice = seed / 7; const int factor : prime_factors(ranks))
      mesh[std::exchange(choice, choice / mesh_rank + seed) % mesh_rank] *= factor;
    INFO(fmt::format("seed {} on {}: {}", seed, format_mesh(mesh), c.describe()));
    Graph graph = c.graph();
    GraphPlanner::place(graph, mesh, "x0");
    check_against_reference(graph, c.dtype, {.compile = {VariableShardings(), c.options.budget}});
  }
}

TEST_CASE("the random networks have every layer") {
  std::string all;
  for (int seed = 0; seed < 1000; ++seed) all += RandomCase(seed, 1).net.text();
  for (const auto& choice : all_layer_kinds()) {
    const auto* kinds = proto::Layer::descriptor()->oneof_decl(0);
    for (int i = 0; i < kinds->field_count(); ++i) {
      if (kinds->field(i)->message_type() != choice.settings) continue;
      const std::string name(kinds->field(i)->name());
      // These have no arithmetic of their own.
      if (name == "external" || name == "stored_graph" || name == "graph_part") continue;
      CHECK_MESSAGE(all.find(fmt::format(" {} {{", name)) != std::string::npos, name);
    }
  }
}

// tests/test_splits.py starts this under mpirun.
TEST_CASE("random networks match the reference under MPI" * doctest::skip()) {
  const auto world = MpiCommunicator::create();
  REQUIRE(world->size() > 1);
  for (int seed = 5000; seed < 5100; ++seed) check_random_case(seed, world->size(), world.get());
}

}  // namespace
}  // namespace tilewise::testing
