#include "compiler/compile.hpp"

#include "base/error.hpp"
#include "ops/map.hpp"
#include "ops/parameter.hpp"
#include "ops/reduce.hpp"
#include "ops/transpose.hpp"
#include "support/network.hpp"

namespace tilewise::testing {
namespace {

std::string chain_of(const std::vector<std::string>& operators) {
  std::string text;
  for (const std::string& name : operators) {
    text += fmt::format(
        "ops {{ parameters {{ [type.googleapis.com/lbann_data.{}Operator] {{}} }} }}", name);
  }
  return fmt::format("operator_layer {{ {} }}", text);
}

/// Replaces the outputs by the sum of squares of the last layer, and the gradients of the weights.
Graph with_loss(Graph graph) {
  const Value y = last_output(graph);
  graph.outputs.clear();
  output_with_gradients(sum(square(y), axis_range(0, y.rank())));
  std::erase_if(graph.outputs, [&](ValueId value) { return entries(graph.shape(value)) > 10'000; });
  return graph;
}

TEST_CASE("a chain of operators is one pass, in place") {
  Network net;
  net.add({net.input({1000})}, chain_of({"Square", "Tanh", "Negative", "Exp", "Softplus"}));
  Graph graph = net.graph(4, 1, std::nullopt);
  graph.outputs = {graph.outputs.back()};
  const std::vector<Step> passes = steps_of<steps::Compute>(program_of(graph));
  REQUIRE(passes.size() == 1);
  CHECK(passes[0].writes[0].buffer == passes[0].reads[0].buffer);
}

TEST_CASE("only what a gradient declares outlives the forward pass") {
  const auto stored_by_first_pass = [](const char* name) {
    Graph graph;
    const Value x = batch(graph, "x", {4, 100});
    // The transposition ends the pass, and needs nothing for its own gradient.
    output_with_gradients(transpose(map(name, {-x}), {1, 0}));
    return steps_of<steps::Compute>(program_of(graph))[0].writes.size();
  };
  CHECK(stored_by_first_pass("Tanh") == 1);
  CHECK(stored_by_first_pass("Sin") == 2);
}

TEST_CASE("an update is computed into its variable, unless the old value is still needed") {
  for (const bool swaps : {false, true}) {
    Graph graph;
    const Value a = variable(graph, "a", {DType::f32, {40, 40}});
    const Value b = variable(graph, "b", {DType::f32, {40, 40}});
    graph.update(a, a * 2 + b);
    graph.update(b, swaps ? transpose(a, {1, 0}) + b : b * 3);
    check_against_reference(graph, DType::f32);
    if (!swaps) CHECK(steps_of<steps::Compute>(program_of(graph)).size() == 2);
  }
}

TEST_CASE("a halo exchange moves faces only, into room beside the tile") {
  Network net;
  net.add({net.add({net.input({1, 30, 8, 8})}, "relu {}")},
          "convolution { out_channels: 1 kernel_size: 3 padding: 1 }");
  Graph graph = net.graph(1, 3, Mesh{.depth = 3});
  const Value y = last_output(graph);
  graph.outputs = {sum(y, y.feature_axes()).id()};
  const Program program = program_of(graph, 1);
  const std::vector<Step> exchanges = steps_of<steps::Exchange>(program);
  REQUIRE(exchanges.size() == 1);
  CHECK(std::get<steps::Exchange>(exchanges[0].action).send_peers == std::vector{0, 2});
  const int activations = steps_of<steps::Compute>(program)[0].writes[0].buffer;
  for (const Tile& face : joined(exchanges[0].reads, exchanges[0].writes)) {
    CHECK(face.layout.shape() == Shape{1, 1, 1, 8, 8});
    CHECK(face.buffer == activations);
  }
}

TEST_CASE("each rank stores its tile only") {
  const std::string convolution = "convolution { out_channels: 8 kernel_size: 3 padding: 1 }";
  const struct {
    const char* why;
    Shape sample;
    std::string layer;
    Mesh mesh;
  } cases[] = {
      {"convolution by sample", {8, 64, 16, 16}, convolution, {.sample = 4}},
      {"convolution by depth", {8, 64, 16, 16}, convolution, {.depth = 4}},
      {"convolution by height and width", {8, 8, 64, 64}, convolution, {.height = 2, .width = 2}},
      {"batch norm by channel", {8, 128, 128}, "batch_normalization {}", {.channel = 4}},
      {"channel-wise product",
       {4096, 16},
       "channelwise_fully_connected { output_channel_dims: 16 }",
       {.channel = 4}},
      {"tessellation", {4, 4, 4}, "tessellate { dims: [8, 256, 64] }", {.height = 4}},
      {"permutation across the cut", {64, 64, 64}, "permute { axes: [2, 0, 1] }", {.channel = 4}},
  };
  for (const auto& c : cases) {
    INFO(std::string(c.why));
    Network net;
    net.add({net.add({net.add({net.input(c.sample)}, "elu {}")}, c.layer)}, "elu {}");
    const auto largest_tile = [&](const Mesh& mesh, int rank) {
      Index largest = 0;
      for (const Step& step : program_of(with_loss(net.graph(4, mesh.ranks(), mesh)), rank).steps) {
        for (const Tile& tile : joined(step.reads, step.writes))
          largest = std::max(largest, tile.layout.bytes());
      }
      return static_cast<double>(largest);
    };
    const double whole = largest_tile({}, 0);
    for (int rank = 0; rank < 4; ++rank) CHECK(largest_tile(c.mesh, rank) <= 0.29 * whole);
  }
}

TEST_CASE("a layer's parallel_strategy splits that layer") {
  Network net;
  net.add({net.input({2, 16, 16})},
          "parallel_strategy { height_groups: 2 } convolution { out_channels: 4 kernel_size: 3 }");
  const Program program = program_of(net.graph(2, 4, std::nullopt), 3);
  CHECK(steps_of<steps::Feed>(program)[0].writes[0].layout.box ==
        Box{{1, 2}, {0, 2}, {7, 16}, {0, 16}});
}

TEST_CASE("the arena reuses dead memory and keeps live buffers apart") {
  Network net;
  std::string x = net.input({64, 16});
  for (int i = 0; i < 10; ++i)
    x = net.add({x}, "channelwise_fully_connected { output_channel_dims: 16 }");
  const Program program = program_of(with_loss(net.graph(16, 1, std::nullopt)));
  std::vector<Buffer> buffers = program.buffers;
  std::erase_if(buffers,
                [](const Buffer& buffer) { return buffer.variable || buffer.lifetime.empty(); });
  Index total = 0;
  Index clashes = 0;
  for (const Buffer& a : buffers) {
    total += a.bytes;
    clashes += std::ranges::count_if(buffers, [&](const Buffer& b) {
      return &a != &b &&
             volume(intersect(Box{a.lifetime, {a.arena_offset, a.arena_offset + a.bytes}},
                              Box{b.lifetime, {b.arena_offset, b.arena_offset + b.bytes}})) > 0;
    });
  }
  CHECK(clashes == 0);
  CHECK(program.arena_bytes() < total * 2 / 3);
}

}  // namespace
}  // namespace tilewise::testing
