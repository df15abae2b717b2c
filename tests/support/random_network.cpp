#include "support/random_network.hpp"

#include <numeric>

#include <fmt/ranges.h>

namespace tilewise::testing {
namespace {

using Texts = std::vector<std::string>;

/// Grows a network by random layers that fit its last one.
class Grower {
 public:
  Grower(Dice& dice, Network& net, const Placement& placement)
      : dice_(dice), net_(net), placement_(placement) {}

  void run() {
    shape_ = dice_.shape(static_cast<int>(dice_.between(2, 4)), 7);
    last_ = net_.input(shape_);
    for (Index layers = dice_.between(2, 5); layers > 0 && entries(shape_) < 1500; --layers) {
      using Move = void (Grower::*)();
      (this->*dice_.pick<Move>(
                  {&Grower::add_windows, &Grower::add_windows, &Grower::add_rearrangement,
                   &Grower::add_rearrangement, &Grower::add_resizing, &Grower::add_product,
                   &Grower::add_normalization, &Grower::add_entrywise, &Grower::add_branches,
                   &Grower::add_scalar, &Grower::add_indexing, &Grower::add_statistics,
                   &Grower::add_chance, &Grower::add_spectrum}))();
      shape_ = net_.output_shape();
    }
  }

 private:
  /// Where the next layer runs.
  std::string strategy(bool is_matmul) {
    const Index grid = dice_.between(0, placement_.subgrids);
    std::string text = fmt::format("grid_tag {{ value: {} }}", grid);
    if (placement_.split) return text;
    if (dice_.between(0, 4) == 0) text += " data_layout: 'model_parallel'";
    const Mesh mesh = dice_.mesh(placement_.ranks / (grid == 0 ? 1 : placement_.subgrids));
    return fmt::format(
        "{} parallel_strategy {{ channel_groups: {} {}_groups: {} depth_groups: {} height_groups: "
        "{} width_groups: {} }}",
        text, mesh.channel, is_matmul ? "contraction" : "filter", mesh.filter, mesh.depth,
        mesh.height, mesh.width);
  }

  std::string add(const Texts& parents, const std::string& body) {
    return last_ =
               net_.add(parents, fmt::format("{} {}", body, strategy(body.starts_with("matmul"))));
  }

  int rank() const { return count_of(shape_); }
  Index any_axis() { return dice_.between(0, rank() - 1); }

  void add_rearrangement() {
    const std::string x = last_;
    const Index axis = any_axis();
    switch (dice_.between(0, 4)) {
      case 0: add({x}, fmt::format("permute {{ axes: {} }}", dice_.permutation(rank()))); break;
      case 1: add({x}, fmt::format("tessellate {{ dims: {} }}", dice_.shape(rank(), 8))); break;
      case 2:
        add({x}, fmt::format("reshape {{ dims: {} }}", select(shape_, dice_.permutation(rank()))));
        break;
      case 3:
        add({add({x}, "elu {}"), x}, fmt::format("concatenation {{ axis: {} }}", axis));
        break;
      default:
        add({x}, fmt::format("slice {{ axis: {} slice_points: [{}, {}] }}", axis,
                             dice_.between(0, shape_[axis] - 1), shape_[axis]));
        add({last_}, "identity {}");
    }
  }

  void add_resizing() {
    if (dice_.flip()) {
      const auto mode =
          dice_.pick<std::string>({"'nearest'", "'linear'", "'linear' align_corners: true"});
      add({last_},
          fmt::format("upsample {{ upsample_mode: {} has_vectors: true scale_factors: {} }}", mode,
                      dice_.shape(rank() - 1, rank() > 3 ? 2 : 3)));
      return;
    }
    std::array<Shape, 2> sides;
    for (Shape& side : sides) {
      for (const Index extent : drop_front(shape_))
        side.push_back(dice_.between(0, std::min<Index>(extent - 1, 3)));
    }
    add({last_}, fmt::format("padding {{ mode: '{}' before: {} after: {} }}",
                             dice_.pick<std::string>({"zero", "reflect", "replicate", "circular"}),
                             sides[0], sides[1]));
  }

  void add_product() {
    const std::string x = last_;
    const Index kind = dice_.between(0, rank() > 3 ? 1 : 2);
    if (kind == 0) {
      const Shape features = dice_.shape(static_cast<int>(dice_.between(1, 3)), 4);
      add({x},
          fmt::format(
              "channelwise_fully_connected {{ output_channel_dims: {} transpose {{ value: {} }} }}",
              features, dice_.flip()));
    } else if (kind == 1) {
      add({x}, fmt::format("fully_connected {{ num_neurons: 5 transpose: {} }}", dice_.flip()));
      add({x,
           add({last_}, fmt::format("hint_layer: '{}' fully_connected {{ has_bias: true }}", x))},
          "sum {}");
    } else {
      add({x, add({x}, "elu {}")},
          fmt::format("matmul {{ transpose_{}: true }}", dice_.flip() ? "a" : "b"));
    }
  }

  void add_normalization() {
    const Index groups = std::gcd(shape_[0], dice_.between(1, 6));
    const Index axis = any_axis();
    const std::string settings = "scale: true bias: true epsilon { value: 0.01 }";
    const Texts layers = {
        "batch_normalization { epsilon: 0.01 }",
        fmt::format("layer_norm {{ start_dim: {} {} }}", axis, settings),
        fmt::format("instance_norm {{ {} }}", settings),
        fmt::format("group_norm {{ num_groups: {} {} }}", groups, settings),
        fmt::format("channelwise_softmax {{ dim: {} single_dim_mode: {} }}", axis, dice_.flip()),
        "softmax { softmax_mode: 'channel' }",
        "log_softmax {}"};
    add({last_}, dice_.pick(layers));
  }

  void add_entrywise() {
    const std::string tanh = "[type.googleapis.com/lbann_data.TanhOperator] {}";
    const Texts layers = {"dropout { keep_prob: 0.7 }",
                          "relu {}",
                          "leaky_relu {}",
                          "prelu {}",
                          "prelu { per_channel: true }",
                          fmt::format("operator_layer {{ ops {{ parameters {{ {} }} }} }}", tanh)};
    add({last_}, dice_.pick(layers));
  }

  void add_branches() {
    const std::string x = add({last_}, "split {}");
    const auto other = dice_.pick<std::string>(
        {"weights_layer {}", "constant { value: 0.5 }", "stop_gradient {}", "dummy {}", "elu {}"});
    const bool is_source = other.starts_with("weights") || other.starts_with("constant");
    const Texts both = {
        x, is_source ? add({}, fmt::format("hint_layer: '{}' {}", x, other)) : add({x}, other)};
    if (shape_.back() % 2 == 0 && dice_.flip()) {
      const std::string parts = add(both, "cross_grid_sum_slice {}");
      add({add({parts}, "elu {}"), add({parts}, "identity {}")}, "hadamard {}");
    } else {
      add(both, dice_.pick<std::string>({"hadamard {}", "cross_grid_sum {}",
                                         "weighted_sum { scaling_factors: [0.5, -1] }"}));
    }
  }

  /// Works out a number or a few for each sample, and spreads them over the sample again.
  void add_scalar() {
    const std::string x = last_;
    const Index kind = dice_.between(0, 6);
    if (kind == 5) {
      add({x, add({x}, "elu {}")}, "covariance { biased: true }");
      add({last_, add({x}, "variance { biased: true }")}, "sum {}");
      net_.declare_weights(x + "_matrix");
      const std::string product =
          add({last_}, fmt::format("weights: '{}_matrix' fully_connected {{ num_neurons: 3 }}", x));
      add({product,
           add({}, fmt::format("weights: '{}_matrix' hint_layer: '{}' rowwise_weights_norms {{}}",
                               x, product))},
          "sum {}");
    } else if (kind == 6) {
      const std::string hot = add({add({data({4}, 1)}, dice_.flip() ? "argmax {}" : "argmin {}")},
                                  "one_hot { size: 4 }");
      add({data({4}, 1), hot}, "top_k_categorical_accuracy { k: 2 }");
    } else if (kind == 0) {
      add({}, dice_.pick<std::string>({"mini_batch_index {}", "mini_batch_size {}"}));
      add({last_}, "evaluation {}");
    } else if (kind == 1) {
      add({add({x}, "softmax {}")},
          dice_.pick<std::string>(
              {"l2_norm2 {}", "l1_norm {}", "reduction { mode: 'mean' }", "channelwise_mean {}"}));
    } else {
      const Texts both = {add({x}, "softmax { softmax_mode: 'channel' }"),
                          add({net_.input(shape_)}, "softmax {}")};
      add(both, dice_.pick<std::string>({"cross_entropy { mean: true }",
                                         "cross_entropy { from_logits: true mean: true }",
                                         "dice_loss {}", "dice_loss { squared: true }",
                                         "mean_squared_error {}", "mean_absolute_error {}"}));
      if (kind == 2)
        add({last_, add({net_.input(shape_), both[1]}, "categorical_accuracy {}")}, "sum {}");
      if (kind == 2 && shape_[0] > 1)
        add({last_, add({net_.input(shape_), both[1]}, "dice_score {}")}, "sum {}");
    }
    add({last_}, fmt::format("reshape {{ dims: {} }}", joined({-1}, Shape(rank() - 1, 1))));
    add({x, add({last_}, fmt::format("hint_layer: '{}' tessellate {{}}", x))}, "sum {}");
  }

  /// Choices come from fresh data, since rounding must not tip them.
  std::string data(const Shape& shape, double scale) {
    return add({net_.input(shape)}, fmt::format("operator_layer {{ {} {} }}", op("Abs"),
                                                op("Scale", fmt::format("constant: {}", scale))));
  }

  static std::string op(std::string_view name, const std::string& settings = "") {
    return fmt::format(
        "ops {{ parameters {{ [type.googleapis.com/lbann_data.{}Operator] {{ {} }} }} }}", name,
        settings);
  }

  /// Adds the last layer, which has the shape of `x`, to that.
  void mix_into(const std::string& x) { add({x, last_}, "sum {}"); }

  void add_indexing() {
    const std::string x = last_;
    const Index axis = any_axis();
    Shape other = shape_;
    switch (dice_.between(0, 5)) {
      case 0:
        add({x, data({dice_.between(1, 7)}, 8)},
            fmt::format("gather {{ axis {{ value: {} }} }}", axis));
        break;
      case 1:
        other[axis] = dice_.between(1, 7);
        add({x, data({shape_[axis]}, 8)},
            fmt::format("scatter {{ dims: {} axis {{ value: {} }} }}", other, axis));
        break;
      case 2:
        for (Index& extent : other) extent = dice_.between(1, extent);
        add({x, data({rank()}, 1)}, fmt::format("crop {{ dims: {} }}", other));
        break;
      case 3:
        other.pop_back();
        add({data(other, 8)},
            fmt::format(
                "{} num_embeddings: 7 embedding_dim: {} }}",
                dice_.pick<std::string>({"embedding { padding_idx { value: 2 }", "dist_embedding {",
                                         "dist_embedding { sparse_sgd: true learning_rate: 0.5"}),
                shape_.back()));
        mix_into(x);
        break;
      case 4:
        add({data(shape_, 1)},
            dice_.pick<std::string>(
                {"sort {}", "in_top_k { k: 2 }", "uniform_hash {}", "categorical_random {}"}));
        mix_into(x);
        break;
      default:
        for (Index& extent : other) extent *= 2;
        other[0] = shape_[0];
        add({x}, fmt::format("hint_layer: '{}' unpooling {{}}",
                             add({data(other, 1)},
                                 "pooling { pool_mode: 'max' pool_dims_i: 3 pool_strides_i: 2 "
                                 "pool_pads_i: 1 }")));
    }
  }

  void add_statistics() {
    const std::string response =
        "local_response_normalization { window_width: 4 lrn_alpha: 1 lrn_beta: 0.5 lrn_k: 2 }";
    const std::string x = last_;
    if (rank() == 2 && dice_.flip()) {
      add({x, net_.input({2, 3})}, "gru { hidden_size: 3 num_layers { value: 2 } }");
    } else if (rank() > 2 && dice_.between(0, 2) == 0) {
      add({x}, fmt::format("multidim_reduction {{ mode: '{}' axes: {} }}",
                           dice_.pick<std::string>({"sum", "product"}), any_axis()));
    } else {
      add({x},
          dice_.pick<std::string>({"channelwise_scale_bias {}", "entrywise_scale_bias {}",
                                   "batchwise_reduce_sum {}", "identity_zero {}",
                                   "entrywise_batch_normalization { epsilon: 0.01 decay: 0.5 }",
                                   response, "bilinear_resize { height: 3 width: 5 }"}));
    }
  }

  void add_chance() {
    const std::string x = last_;
    const Index kind = dice_.between(0, rank() == 3 ? 5 : 2);
    if (kind == 0) {
      add({x}, "selu_dropout { keep_prob: 0.75 }");
      return;
    }
    if (kind == 1)
      add({}, fmt::format("hint_layer: '{}' {}", x,
                          dice_.pick<std::string>(
                              {"gaussian {}", "uniform {}", "bernoulli { prob: 0.5 }"})));
    if (kind == 2)
      add({data({3}, 0.5)},
          fmt::format("hint_layer: '{}' discrete_random {{ values: [1, -2, 3] }}", x));
    if (kind == 3) add({x, data({1}, 4)}, "cutout {}");
    if (kind == 4) add({x, data({1}, 128)}, "rotation {}");
    if (kind == 5)
      add({x, data({1}, 32), data({2}, 0.25), data({2}, 1)}, "composite_image_transformation {}");
    mix_into(x);
  }

  void add_spectrum() {
    const std::string x = last_;
    if (dice_.between(0, 3) == 0) {
      add({add({x, data(shape_, 1)}, "sum {}")}, "dft_abs {}");
      return;
    }
    Shape modes = drop_front(shape_);
    for (Index& extent : modes) extent = dice_.between(1, extent);
    const std::string spectrum = add({x}, fmt::format("fft {{ modes: {} norm: 'ortho' }}", modes));
    if (rank() == 2)
      add({add({}, fmt::format("weights_layer {{ dims: [3, {}] }}", shape_[0])), spectrum},
          "complex_matmul { conjugate_b: true }");
    add({last_}, fmt::format("hint_layer: '{}' ifft {{ norm: 'ortho' }}", x));
    add({last_}, fmt::format("operator_layer {{ {} }}", op(dice_.flip() ? "Real" : "Imag")));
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
  Network& net_;
  const Placement& placement_;
  Shape shape_;
  std::string last_;
};

}  // namespace

RandomCase::RandomCase(int seed, int ranks)
    : dtype(seed % 2 == 0 ? DType::f32 : DType::f64), net(dtype), placement{ranks} {
  Dice dice(seed);
  samples = dice.between(1, 4);
  trains = dice.between(0, 2) == 0;
  if (dice.flip()) placement.split = dice.mesh(ranks);
  if (ranks > 1 && dice.between(0, 2) == 0)
    placement.subgrids = dice.pick(joined(prime_factors(ranks), {ranks}));
  placement.shards_all_weights = dice.between(0, 2) == 0;
  if (dice.between(0, 2) == 0) options.budget = dice.between(0, 4000);
  Grower(dice, net, placement).run();
}

Graph RandomCase::graph() const {
  if (trains) return net.training_step(samples, placement);
  Graph whole = net.graph(samples, placement);
  output_with_gradients(last_output(whole));
  return whole;
}

std::string RandomCase::describe() const {
  return fmt::format(
      "{} samples on {} ranks, {}, {} sub-grids, sharded: {}, budget: {}, trains: {}\n{}", samples,
      placement.ranks, placement.split ? format_mesh(*placement.split) : "by strategy",
      placement.subgrids, placement.shards_all_weights, options.budget.value_or(-1), trains,
      net.text());
}

}  // namespace tilewise::testing
