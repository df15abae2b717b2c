#include "base/error.hpp"
#include "ops/conv.hpp"
#include "ops/map.hpp"
#include "ops/parameter.hpp"
#include "ops/pool.hpp"
#include "support/network.hpp"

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

/// Grows a network by random layers that fit its last one.
class RandomNetwork {
 public:
  RandomNetwork(Dice& dice, DType dtype, int strategy_ranks)
      : net(dtype), dice_(dice), ranks_(strategy_ranks) {
    shape_ = dice.shape(static_cast<int>(dice.between(2, 4)), 7);
    last_ = net.input(shape_);
    for (Index layers = dice.between(2, 5); layers > 0 && entries(shape_) < 1500; --layers) {
      grow();
      shape_ = net.output_shape();
    }
  }

  Network net;

 private:
  std::string add(const std::vector<std::string>& parents, const std::string& body) {
    const Mesh mesh = dice_.mesh(ranks_);
    return last_ = net.add(
               parents, fmt::format("{} parallel_strategy {{ channel_groups: {} depth_groups: {} "
                                    "height_groups: {} width_groups: {} }}",
                                    body, mesh.channel, mesh.depth, mesh.height, mesh.width));
  }

  void grow() {
    const int rank = count_of(shape_);
    const std::string x = last_;
    const Index axis = dice_.between(0, rank - 1);
    switch (dice_.between(0, 13)) {
      case 0:
      case 1:
      case 2:
      case 3: add_windows(); break;
      case 4: add({x}, fmt::format("permute {{ axes: {} }}", dice_.permutation(rank))); break;
      case 5: add({x}, fmt::format("tessellate {{ dims: {} }}", dice_.shape(rank, 8))); break;
      case 6:
        add({x}, fmt::format("reshape {{ dims: {} }}", select(shape_, dice_.permutation(rank))));
        break;
      case 7:
        add({add({x}, "elu {}"), x}, fmt::format("concatenation {{ axis: {} }}", axis));
        break;
      case 8:
        add({x}, fmt::format("slice {{ axis: {} slice_points: [{}, {}] }}", axis,
                             dice_.between(0, shape_[axis] - 1), shape_[axis]));
        add({last_}, "identity {}");
        break;
      case 9:
        add({x}, fmt::format("channelwise_fully_connected {{ output_channel_dims: {} transpose {{ "
                             "value: {} }} }}",
                             dice_.shape(static_cast<int>(dice_.between(1, 3)), 4), dice_.flip()));
        break;
      case 10:
        add({x, add({x}, "elu {}")},
            rank > 3 ? "hadamard {}"
                     : dice_.pick<std::string>(
                           {"matmul { transpose_a: true }", "matmul { transpose_b: true }"}));
        break;
      case 11:
        add({x, add({add({x}, "fully_connected { num_neurons: 5 }")},
                    fmt::format("hint_layer: '{}' fully_connected {{ has_bias: true }}", x))},
            "sum {}");
        break;
      case 12:
        add({x}, fmt::format("channelwise_softmax {{ dim: {} single_dim_mode: {} }}", axis,
                             dice_.flip()));
        break;
      default:
        add({x}, dice_.pick<std::string>(
                     {"batch_normalization { epsilon: 0.01 }", "dropout { keep_prob: 0.7 }",
                      "layer_norm { start_dim: 1 scale: true epsilon { value: 0.01 } }"}));
    }
  }

  void add_windows() {
    const Index kind = dice_.between(0, 2);
    Shape size;
    Shape stride;
    Shape pad;
    for (const Index extent : drop_front(shape_)) {
      const Index drawn = dice_.between(1, shape_.size() > 3 ? 3 : 7);
      pad.push_back(dice_.between(0, (drawn - 1) / 2));
      size.push_back(std::min(drawn, extent + 2 * pad.back()));
      stride.push_back(dice_.between(1, kind == 1 ? 2 : 3));
    }
    if (kind == 2) {
      add({last_}, fmt::format("pooling {{ pool_mode: 'average' has_vectors: true pool_dims: {} "
                               "pool_strides: {} pool_pads: {} }}",
                               size, stride, pad));
      return;
    }
    const Index groups = dice_.flip() ? 1 : shape_[0];
    add({last_}, fmt::format("{} {{ out_channels: {} groups {{ value: {} }} kernel_size: {} "
                             "stride: {} padding: {} }}",
                             kind == 0 ? "convolution" : "deconvolution",
                             groups * dice_.between(1, 2), groups, size, stride, pad));
  }

  Dice& dice_;
  int ranks_;
  Shape shape_;
  std::string last_;
};

TEST_CASE("random networks on random meshes match the reference") {
  for (int seed = 0; seed < 600; ++seed) {
    Dice dice(seed);
    const DType dtype = dice.flip() ? DType::f32 : DType::f64;
    const int ranks = dice.pick<int>({1, 2, 3, 4, 5, 6, 8});
    const Index samples = dice.between(1, 4);
    const std::optional<Mesh> split = dice.flip() ? std::optional(dice.mesh(ranks)) : std::nullopt;
    const Network net = RandomNetwork(dice, dtype, split ? 1 : ranks).net;
    INFO(fmt::format("seed {}: {} samples on {} ranks, {}\n{}", seed, samples, ranks,
                     split ? format_mesh(*split) : "by strategy", net.text()));
    Graph graph = net.graph(samples, ranks, split);
    output_with_gradients(last_output(graph));
    check_against_reference(graph, dtype);
  }
}

}  // namespace
}  // namespace tilewise::testing
