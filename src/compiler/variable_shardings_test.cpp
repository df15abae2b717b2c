#include "support/network.hpp"

namespace tilewise::testing {
namespace {

/// The bytes of one rank's weights and momentum, and of its largest tile.
struct Holdings {
  double variables = 0;
  double largest_tile = 0;

  Holdings(const Graph& graph, int rank) {
    const Program program = program_of(graph, rank);
    for (const Buffer& buffer : program.buffers)
      variables += buffer.variable ? static_cast<double>(buffer.bytes) : 0;
    for (const Step& step : program.steps) {
      for (const Tile& tile : joined(step.reads, step.writes)) {
        largest_tile = std::max(largest_tile, static_cast<double>(tile.layout.bytes()));
      }
    }
  }
};

TEST_CASE("each rank stores a share of a split layer's weights, and never all of them") {
  const std::string conv = "convolution { out_channels: 64 kernel_size: 3 }";
  const std::string deconv = "deconvolution { out_channels: 64 kernel_size: 3 }";
  const std::string dense = "fully_connected { num_neurons: 256 has_bias: true }";
  const std::string channelwise = "channelwise_fully_connected { output_channel_dims: 256 }";
  const std::string parallel = "data_layout: 'model_parallel' ";
  const struct {
    Shape sample;
    std::string layer;
    std::optional<Mesh> split;
  } cases[] = {
      {{64, 4, 4}, conv, Mesh{.filter = 4}},
      {{64, 4, 4}, conv, Mesh{.channel = 4}},
      {{64, 4, 4}, conv, Mesh{.channel = 2, .filter = 2}},
      {{64, 4, 4}, "parallel_strategy { filter_groups: 4 } " + conv},
      {{64, 4, 4}, "parallel_strategy { channel_groups: 4 filter_groups: 4 } " + conv},
      {{64, 4, 4},
       "convolution { out_channels: 512 kernel_size: 3 groups { value: 8 } }",
       Mesh{.channel = 2, .filter = 2}},
      {{64, 2, 2}, deconv, Mesh{.filter = 4}},
      {{64, 2, 2}, deconv, Mesh{.channel = 4}},
      {{256}, dense, Mesh{.filter = 4}},
      {{256}, dense, Mesh{.channel = 2, .filter = 2}},
      {{4, 8, 8}, dense, Mesh{.height = 4}},
      {{256}, parallel + "fully_connected { num_neurons: 256 transpose: true }"},
      {{3, 256}, channelwise, Mesh{.filter = 4}},
      {{3, 256}, channelwise, Mesh{.filter = 2, .width = 2}},
      {{3, 256}, parallel + channelwise},
      {{4, 64, 64}, "layer_norm { scale: true bias: true }", Mesh{.height = 4}},
  };
  for (const auto& c : cases) {
    INFO(c.layer, " under ", c.split ? format_mesh(*c.split) : "its strategy");
    Network net;
    net.add({net.input(c.sample)}, c.layer);
    const Holdings whole(net.training_step(4, {}), 0);
    const Graph graph = net.training_step(4, {4, c.split});
    for (int rank = 0; rank < 4; ++rank) {
      const Holdings own(graph, rank);
      CHECK(own.variables < 0.27 * whole.variables);
      CHECK(own.largest_tile < 0.27 * whole.largest_tile);
    }
  }
}

TEST_CASE("layers without weights have smaller tiles under their own strategies") {
  const struct {
    std::vector<Shape> inputs;
    std::string layer;
    Shape loops;
  } cases[] = {
      {{{1, 3, 5}},
       "data_layout: 'model_parallel' tessellate { dims: [1, 40, 20] }",
       {1, 1, 10, 20}},
      {{{8, 12}, {12, 16}}, "parallel_strategy { height_groups: 4 } matmul {}", {1, 8, 16, 3}},
      {{{16, 8}, {8, 20}}, "parallel_strategy { height_groups: 4 } matmul {}", {1, 4, 20, 8}},
      {{{16, 8}, {8, 20}}, "parallel_strategy { width_groups: 4 } matmul {}", {1, 16, 5, 8}},
      {{{16, 8}, {8, 20}}, "parallel_strategy { contraction_groups: 4 } matmul {}", {1, 16, 20, 2}},
      {{{16, 8}, {8, 20}},
       "parallel_strategy { height_groups: 2 contraction_groups: 2 } matmul {}",
       {1, 8, 20, 4}},
  };
  for (const auto& c : cases) {
    INFO(c.layer);
    Network net;
    Names parents;
    for (const Shape& shape : c.inputs) parents.push_back(net.input(shape));
    net.add(parents, c.layer);
    Graph graph = net.graph(1, 4, std::nullopt);
    graph.outputs = {graph.outputs.back()};
    CHECK(
        shape_of(std::get<steps::Compute>(steps_of<steps::Compute>(program_of(graph, 2))[0].action)
                     .call.loops) == c.loops);
  }
}

TEST_CASE("a long sequence stays split through attention") {
  Network net;
  const std::string x = net.input({512, 16});
  const auto heads = [&] {
    const std::string projected =
        net.add({x}, "channelwise_fully_connected { output_channel_dims: 16 }");
    return net.add({net.add({projected}, "reshape { dims: [512, 2, 8] }")},
                   "permute { axes: [1, 0, 2] }");
  };
  const std::string scores = net.add({heads(), heads()}, "matmul { transpose_b: true }");
  net.add({net.add({scores}, "channelwise_softmax { dim: -1 single_dim_mode: true }"), heads()},
          "matmul {}");
  const double whole = Holdings(net.training_step(1, {}), 0).largest_tile;
  for (const Mesh& mesh :
       {Mesh{.height = 4}, {.width = 4}, {.height = 2, .width = 2}, {.filter = 2, .height = 2}}) {
    INFO(format_mesh(mesh));
    CHECK(Holdings(net.training_step(1, {4, mesh}), 1).largest_tile == whole / 4);
  }
}

TEST_CASE("volume layers keep to their tiles") {
  for (const std::string layer :
       {"group_norm { num_groups: 2 scale: true }", "instance_norm { scale: true bias: true }",
        "prelu { per_channel: true }", "upsample { upsample_mode: 'linear' scale_factors_i: 2 }",
        "padding { before: 1 after: 1 }", "padding { mode: 'reflect' before: 1 after: 1 }",
        "padding { mode: 'replicate' before: 1 after: 1 }",
        "padding { mode: 'circular' before: 1 after: 1 }", "softmax { softmax_mode: 'channel' }",
        "cross_entropy { use_labels: true from_logits: true }", "dice_loss { use_labels: true }"}) {
    INFO(layer);
    Network net;
    Names parents = {net.add({net.input({4, 128, 6, 6})}, "prelu {}")};
    if (layer.find("labels") != std::string::npos) parents.push_back(net.input({1, 128, 6, 6}));
    net.add(parents, layer);
    const double whole = Holdings(net.training_step(1, {}), 0).largest_tile;
    const Graph graph = net.training_step(1, {4, Mesh{.depth = 4}});
    for (int rank = 0; rank < 4; ++rank) CHECK(Holdings(graph, rank).largest_tile < 0.27 * whole);
  }
}

Network perceptron(int layers, const std::string& placement = "") {
  Network net;
  const std::string layer = placement + " fully_connected { num_neurons: 1024 has_bias: true }";
  std::string x = net.input({1024});
  for (int i = 0; i < layers; ++i) x = net.add({x}, layer);
  return net;
}

TEST_CASE("sharding splits weights, gradients and momentum, and gathers a layer at a time") {
  const Network net = perceptron(24);
  const auto bytes = [&](bool shards) {
    Footprint footprint;
    footprint.add(program_of(net.training_step(8, {.ranks = 8, .shards_all_weights = shards}), 3));
    return static_cast<double>(footprint.bytes());
  };
  CHECK(bytes(true) < 0.19 * bytes(false));

  Network one;
  one.declare_weights("matrix", "sharded: true");
  one.add({one.input({256})}, "weights: 'matrix' fully_connected { num_neurons: 256 }");
  CHECK(Holdings(one.training_step(4, {4}), 1).variables <
        0.26 * Holdings(one.training_step(4, {}), 0).variables);
}

TEST_CASE("ranks outside a sub-grid hold nothing of its layers") {
  const Graph graph =
      perceptron(2, "grid_tag { value: 2 }").training_step(4, {.ranks = 4, .subgrids = 2});
  const Holdings inside(graph, 2);
  const Holdings outside(graph, 1);
  CHECK(inside.variables > 4 * 4 * 1024 * 1024);
  CHECK(outside.variables < 100);
  CHECK(outside.largest_tile <= 4 * 1024);
}

TEST_CASE("gradients set off in buckets during the backward pass, and arrive after it") {
  const Program program = program_of(perceptron(6).training_step(8, {2}));
  int last_product = 0;
  std::vector<int> starts;
  std::vector<int> waits;
  for (int i = 0; i < count_of(program.steps); ++i) {
    const Step& step = program.steps[i];
    if (const auto* compute = std::get_if<steps::Compute>(&step.action)) {
      if (compute->call.op->describe().starts_with("contract")) last_product = i;
    } else if (!step.writes.empty() && step.writes[0].layout.bytes() > 4000) {
      if (std::holds_alternative<steps::AllReduce>(step.action)) starts.push_back(i);
      if (std::holds_alternative<steps::Wait>(step.action)) waits.push_back(i);
    }
  }
  // Each bias travels with a matrix.
  REQUIRE(starts.size() == 6);
  CHECK(starts[4] < last_product);
  CHECK(waits.front() > last_product);
}

}  // namespace

}  // namespace tilewise::testing
