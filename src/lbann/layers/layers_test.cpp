#include <set>

#include <google/protobuf/text_format.h>
#include "lbann/layers/complex_operators.hpp"
#include "lbann/layers/registry.hpp"
#include "support/network.hpp"

namespace tilewise::testing {
namespace {

enum class Gradient : std::uint8_t { is_derivative, is_by_definition };

struct Row {
  std::vector<Shape> inputs;
  std::string layer;
  Gradient gradient = Gradient::is_derivative;
  /// A layer that each input passes through first.
  std::string before = "identity {}";
  /// If set, a layer that consumes the last input and serves as the hint layer.
  std::string hint;
};

const std::vector<Row>& rows() {
  const Shape image = {3, 5, 4};
  const auto op = [](std::string_view name, std::string_view settings = "") {
    return fmt::format(
        "ops {{ parameters {{ [type.googleapis.com/lbann_data.{}Operator] {{ {} }} }} }}", name,
        settings);
  };
  const auto operator_layer = [&](std::string_view name, std::string_view settings = "") {
    return fmt::format("operator_layer {{ {} }}", op(name, settings));
  };
  // Produces indices, some of them out of range.
  const std::string stretch = operator_layer("Scale", "constant: 8");
  // clang-format off
  static const std::vector<Row> all = {
      {{{5, 4}}, "channelwise_fully_connected { output_channel_dims: 3 }"},
      {{image}, "channelwise_fully_connected { output_channel_dims: [2, 3] transpose { value: true } }"},
      {{{4, 2, 3, 2}}, "channelwise_fully_connected { bias { value: false } }"},
      {{image}, "fully_connected { num_neurons: 7 has_bias: true }"},
      {{{6}}, "fully_connected { num_neurons: 1 transpose: true }"},
      {{{3, 4}, {4, 5}}, "matmul {}"},
      {{{4, 3}, {4, 5}}, "matmul { transpose_a: true }"},
      {{{3, 4}, {5, 4}}, "matmul { transpose_b: true }"},
      {{{4, 3}, {5, 4}}, "matmul { transpose_a: true transpose_b: true }"},
      {{{5, 3, 4}, {5, 4, 2}}, "matmul {}"},
      {{{5, 4, 3}, {5, 4, 1}}, "matmul { transpose_a: true }"},
      {{{5, 1, 4}, {5, 2, 4}}, "matmul { transpose_b: true }"},
      {{{5, 4, 3}, {5, 2, 4}}, "matmul { transpose_a: true transpose_b: true }"},
      {{{3}}, "tessellate { dims: 7 }"},
      {{image}, "tessellate { dims: [2, 11, 4] }"},
      {{{5, 1}}, "tessellate { dims: [3, 5, 4] }"},
      {{{1, 5, 1}}, "tessellate { dims: [3, 5, 4] }"},
      {{{2, 1, 3, 2, 3}}, "tessellate { dims: [3, 2, 2, 5, 7] }"},
      {{image}, "permute { axes: [1, 2, 0] }"},
      {{image}, "permute { axes: [1, 0] }"},
      {{{2, 3, 2, 4, 3}}, "permute { axes: [4, 2, 0, 3, 1] }"},
      {{image}, "reshape { dims: [6, -1] }"},
      {{image, {3, 2, 4}}, "concatenation { axis: 1 }"},
      {{image}, "slice { axis: 1 slice_points: [1, 4] }"},
      {{{2, 9}}, "convolution { num_dims: 1 out_channels: 3 kernel_size: 3 dilation: 2 padding: 1 }"},
      {{{4, 7, 6}}, "convolution { num_dims: 2 out_channels: 6 kernel_size: [3, 2] stride: 2 groups { value: 2 } }"},
      {{{2, 4, 5, 3}}, "convolution { num_dims: 3 out_channels: 2 kernel_size: 3 padding: 1 has_bias {} }"},
      {{{2, 5}}, "deconvolution { num_dims: 1 out_channels: 3 kernel_size: 3 stride: 3 output_padding: 2 padding: 1 }"},
      {{{4, 3, 4}}, "deconvolution { num_dims: 2 out_channels: 2 kernel_size: 2 dilation: 2 groups { value: 2 } }"},
      {{{2, 3, 2, 3}}, "deconvolution { num_dims: 3 out_channels: 2 kernel_size: 2 stride: 2 }"},
      {{image}, "pooling { pool_mode: 'max' num_dims: 2 pool_dims_i: 3 pool_strides_i: 2 pool_pads_i: 1 }"},
      {{{2, 4, 5, 4}}, "pooling { pool_mode: 'average' num_dims: 3 pool_dims_i: 2 pool_strides_i: 2 pool_pads_i: 1 }"},
      {{{3, 7}}, "pooling { pool_mode: 'average_no_pad' has_vectors: true pool_dims: 3 pool_strides: 1 pool_pads: 2 }"},
      {{image}, "batch_normalization {}"},
      {{{4}}, "batch_normalization { no_bessel_correction: true decay: 0.5 }"},
      {{image}, "batch_normalization { statistics_group_size: 1 }"},
      {{image}, "layer_norm { scale: true bias: true start_dim: -2 }"},
      {{image}, "instance_norm {}"},
      {{image}, "instance_norm { scale: true bias: true }"},
      {{{6, 3, 4}}, "group_norm { num_groups: 3 scale: true bias: true }"},
      {{{4}}, "group_norm { num_groups: 1 }"},
      {{image}, "upsample { upsample_mode: 'nearest' has_vectors: true scale_factors: [2, 3] }"},
      {{{2, 5}}, "upsample { upsample_mode: 'linear' scale_factors_i: 3 align_corners: true }"},
      {{{2, 3, 1, 4}}, "upsample { upsample_mode: 'linear' scale_factors_i: 2 }"},
      {{image}, "padding { before: [2, 0] after: 1 }"},
      {{image}, "padding { mode: 'reflect' before: 3 after: [4, 0] }"},
      {{{2, 3, 1, 4}}, "padding { mode: 'replicate' before: 2 after: 5 }"},
      {{image}, "padding { mode: 'circular' before: [1, 4] after: [5, 0] }"},
      {{image}, "prelu {}"},
      {{image}, "prelu { per_channel: true }"},
      {{image}, "dropout { keep_prob: 0.6 }"},
      {{image}, "relu {}"},
      {{image}, "leaky_relu {}"},
      {{image}, "leaky_relu { negative_slope: -0.5 }"},
      {{image}, "elu { alpha: 0.5 }"},
      {{image}, "softmax {}"},
      {{image}, "softmax { softmax_mode: 'channel' }"},
      {{image}, "log_softmax {}"},
      {{image}, "channelwise_softmax { dim: 1 }"},
      {{image}, "channelwise_softmax { dim: -1 single_dim_mode: true }"},
      {{image, image}, "cross_entropy {}", Gradient::is_derivative, "softmax {}"},
      {{image, {1, 5, 4}}, "cross_entropy { use_labels: true }", Gradient::is_derivative, "softmax {}"},
      {{image, image}, "cross_entropy { from_logits: true mean: true }"},
      {{image, {1, 5, 4}}, "cross_entropy { use_labels: true from_logits: true mean: true }"},
      {{image, image}, "dice_loss { squared: true skip_background: true }"},
      {{image, {1, 5, 4}}, "dice_loss { use_labels: true }", Gradient::is_derivative, "softmax {}"},
      {{image, image}, "dice_score { skip_background: true }"},
      {{image, {1, 5, 4}}, "dice_score { use_labels: true }"},
      {{image, image}, "mean_squared_error {}"},
      {{image, image}, "mean_absolute_error {}"},
      {{{2}, {2}}, "categorical_accuracy {}"},
      {{image}, "l2_norm2 {}"},
      {{image}, "l1_norm {}"},
      {{image}, "reduction { mode: 'mean' }"},
      {{image}, "channelwise_mean {}"},
      {{image, {60}}, fmt::format("operator_layer {{ {} {} {} }}", op("Gelu"), op("Multiply"), op("MaxConstant", "constant: -0.1"))},
      {{image, image, image}, fmt::format("operator_layer {{ {} }}", op("Select", "epsilon: 0.5"))},
      {{image, image, image}, "sum {}"},
      {{image, image}, "cross_grid_sum {}"},
      {{image}, "cross_grid_sum_slice {}"},
      {{image, image}, "hadamard {}"},
      {{image, image}, "weighted_sum { scaling_factors: [2, -3] }"},
      {{image}, "identity {}"},
      {{image}, "split {}"},
      {{{1}}, "evaluation {}"},
      {{image}, "stop_gradient {}", Gradient::is_by_definition},
      {{image}, "dummy {}", Gradient::is_by_definition},
      {{}, "weights_layer { dims: [3, 5, 4] }"},
      {{}, "constant { value: 2.5 num_neurons: [3, 5] }"},
      {{}, "mini_batch_index {}"},
      {{}, "mini_batch_size {}"},
      {{image}, "identity_zero {}"},
      {{image}, "channelwise_scale_bias {}"},
      {{image}, "entrywise_scale_bias {}"},
      {{image}, "entrywise_batch_normalization { decay: 0.7 epsilon: 0.01 }"},
      {{{6, 3, 2}}, "local_response_normalization { window_width: 3 lrn_alpha: 2 lrn_beta: 0.75 lrn_k: 1 }"},
      {{{5, 3}, {2, 4}}, "gru { hidden_size: 4 num_layers { value: 2 } }"},
      {{{7}, {9}}, "gather {}", Gradient::is_derivative, stretch},
      {{{5, 4}, {6}}, "gather { axis { value: 0 } }", Gradient::is_derivative, stretch},
      {{{5, 4}, {3}}, "gather { axis { value: 1 } }", Gradient::is_derivative, stretch},
      {{{7}, {7}}, "scatter { dims: 4 }", Gradient::is_derivative, stretch},
      {{image, {3, 1, 1}}, "scatter { dims: [6, 5, 4] axis {} }", Gradient::is_derivative, stretch},
      {{{4, 6}, {6}}, "scatter { dims: [4, 5] axis { value: 1 } }", Gradient::is_derivative, stretch},
      {{image, {3}}, "crop { dims: [2, 3, 4] }", Gradient::is_derivative, operator_layer("Abs")},
      {{{4, 3}}, "embedding { num_embeddings: 5 embedding_dim: 3 }", Gradient::is_derivative, stretch},
      {{{6}}, "embedding { num_embeddings: 5 embedding_dim: 3 padding_idx { value: 1 } }", Gradient::is_by_definition, stretch},
      {{{4, 3}}, "dist_embedding { num_embeddings: 5 embedding_dim: 3 }", Gradient::is_derivative, stretch},
      {{{3, 3, 2}, image}, "unpooling {}", Gradient::is_derivative, "identity {}", "pooling { pool_mode: 'max' pool_dims_i: 3 pool_strides_i: 2 pool_pads_i: 1 }"},
      {{{3, 2, 2}, image}, "unpooling {}", Gradient::is_derivative, "identity {}", "pooling { pool_mode: 'max' pool_dims_i: 2 pool_strides_i: 2 }"},
      {{{5}}, "rowwise_weights_norms {} weights: 'shared'", Gradient::is_derivative, "identity {}", "weights: 'shared' fully_connected { num_neurons: 7 }"},
      {{image}, "sort { descending: true }"},
      {{image}, "in_top_k { k: 7 }"},
      {{{6}, {6}}, "top_k_categorical_accuracy { k: 3 }"},
      {{{9}}, "argmax {}"},
      {{image}, "argmin {}"},
      {{{1}}, "one_hot { size: 4 }", Gradient::is_derivative, stretch},
      {{image}, "variance {}"},
      {{image, image}, "covariance { biased: true }"},
      {{image}, "multidim_reduction { axes: [2, 0] }"},
      {{image}, "multidim_reduction { mode: 'product' axes: [1, 0] }"},
      {{image}, "multidim_reduction { mode: 'min' axes: 1 }"},
      {{image}, "batchwise_reduce_sum {}"},
      {{image}, "bilinear_resize { height: 3 width: 7 }"},
      {{image, {1}}, "rotation {}", Gradient::is_by_definition, operator_layer("Scale", "constant: 128")},
      {{image, {1}, {2}, {2}}, "composite_image_transformation {}", Gradient::is_by_definition},
      {{image, {1}}, "cutout {}", Gradient::is_by_definition, stretch},
      {{}, "gaussian { mean: 1 stdev: 2 neuron_dims: [3, 5, 4] }"},
      {{}, "uniform { min: -1 max: 3 neuron_dims: [3, 5] }"},
      {{}, "bernoulli { prob: 0.25 neuron_dims: [3, 5] }"},
      {{image}, "selu_dropout { keep_prob: 0.75 }"},
      {{{2, 5}}, "categorical_random {}", Gradient::is_derivative, "softmax {}"},
      {{{3}}, "discrete_random { values: [4, -1, 9] dims: [5, 4] }", Gradient::is_derivative, "softmax {}"},
      {{image}, "uniform_hash {}", Gradient::is_by_definition},
      {{image}, "dft_abs {}"},
      {{image}, "fft { modes: [3, 4] norm: 'ortho' }"},
      {{{1, 130}}, "fft { norm: 'forward' }"},
      {{{2, 3, 2}}, "ifft { dims: [5, 6] }", Gradient::is_derivative, "fft {}"},
      {{{2, 3, 4}, {2, 3, 5}}, "complex_matmul { transpose_a: true conjugate_a: true }", Gradient::is_derivative, "fft {}"},
  };
  // clang-format on
  return all;
}

/// With `is_complex`, each input gets an imaginary part.
Network network_of(const Row& row, DType dtype, bool is_complex = false) {
  Network net(dtype);
  Names parents;
  for (const Shape& shape : row.inputs) parents.push_back(net.add({net.input(shape)}, row.before));
  if (is_complex) {
    for (int i = 0; i < count_of(parents); ++i) {
      parents[i] = net.add({parents[i], net.input(row.inputs[i])},
                           "operator_layer { ops { parameters { "
                           "[type.googleapis.com/lbann_data.ComplexOperator] {} } } }");
    }
    net.turn_complex();
  }
  std::string hint;
  if (!row.hint.empty()) {
    net.declare_weights("shared");
    hint = net.add({parents.back()}, row.hint);
    parents.pop_back();
  }
  net.add(parents, fmt::format("{} hint_layer: '{}'", row.layer, hint));
  return net;
}

std::vector<Mesh> all_meshes() {
  return {{},
          {.sample = 4},
          {.channel = 2},
          {.sample = 2, .height = 3},
          {.depth = 2, .width = 2},
          {.filter = 3},
          {.channel = 2, .filter = 2}};
}

void check_under_splits(const Network& net, DType dtype,
                        const std::vector<Mesh>& meshes = all_meshes()) {
  for (const Mesh& mesh : meshes) {
    INFO(format_mesh(mesh), " in ", std::string(name_of(dtype)));
    Graph graph = net.graph(3, mesh.ranks(), mesh);
    output_with_gradients(last_output(graph));
    check_against_reference(graph, dtype);
  }
}

void check_derivatives(const Network& net) {
  for (const bool is_training : {true, false}) {
    Graph graph = net.graph(5, 2, std::nullopt, is_training);
    check_finite_differences(graph, output_with_gradients(last_output(graph)));
  }
}

TEST_CASE("every layer matches the reference, in float and double and under each split") {
  for (const Row& row : rows()) {
    INFO(row.layer);
    for (const DType dtype : {DType::f32, DType::f64})
      check_under_splits(network_of(row, dtype), dtype);
  }
}

TEST_CASE("every layer's gradients match finite differences") {
  for (const Row& row : rows()) {
    INFO(row.layer);
    if (row.gradient == Gradient::is_derivative) check_derivatives(network_of(row, DType::f64));
  }
}

TEST_CASE("complex layers match the reference and finite differences") {
  for (const Row& row : rows()) {
    INFO(row.layer);
    proto::Layer spec;
    REQUIRE(google::protobuf::TextFormat::ParseFromString(row.layer, &spec));
    const Choice choice = choice_of(spec);
    const bool is_real_only = layer_kind(choice).numbers == Numbers::real ||
                              spec.has_operator_layer() || spec.pooling().pool_mode() == "max" ||
                              !spec.multidim_reduction().mode().empty();
    if (is_real_only) continue;
    const Network net = network_of(row, DType::f64, true);
    check_under_splits(net, DType::f64, {{.sample = 2, .height = 2}, {.channel = 2, .filter = 2}});
    if (row.gradient == Gradient::is_derivative) check_derivatives(net);
  }
}

TEST_CASE("complex operators' gradients match finite differences") {
  for (const char* name :
       {"Abs",      "Angle",    "Real",     "Imag",       "Conj", "Complex",
        "Negative", "Square",   "Sqrt",     "Reciprocal", "Exp",  "Log",
        "Sinh",     "Cosh",     "Tanh",     "Sin",        "Cos",  "Tan",
        "Add",      "Subtract", "Multiply", "Divide",     "Pow",  "SquaredDifference"}) {
    INFO(std::string(name));
    const Row row{std::vector<Shape>(find_complex_operator(name)->inputs, {3, 4}),
                  fmt::format("operator_layer {{ ops {{ parameters {{ "
                              "[type.googleapis.com/lbann_data.{}Operator] {{}} }} }} }}",
                              name)};
    const Network net = network_of(row, DType::f64, true);
    check_under_splits(net, DType::f64, {{.sample = 2, .width = 2}});
    check_derivatives(net);
  }
}

TEST_CASE("a spread table is never whole on a rank, and a sparse step changes it in place") {
  Network net;
  net.add({net.input({6})},
          "dist_embedding { num_embeddings: 4000 embedding_dim: 8 sparse_sgd: true learning_rate: "
          "0.5 }");
  for (const Mesh& mesh : {Mesh{.sample = 4}, {.channel = 2, .filter = 2}}) {
    const Graph graph = net.training_step(4, {4, mesh});
    check_against_reference(graph, DType::f32);
    const Program program = program_of(graph);
    constexpr Index share = Index{1000} * 8 * sizeof(float);
    CHECK(std::ranges::max(program.buffers, {}, &Buffer::bytes).bytes == share);
    CHECK(program.arena_bytes() < share);
  }
}

TEST_CASE("a stored graph matches the reference and finite differences") {
  const std::string calls = R"({"format": 1, "sizes": {"batch": 2}, "calls": [
    {"op": "input", "arguments":
      {"name": "x0", "dtype": "float64", "shape": [{"size": "batch"}, 2, 5, 4]}},
    {"op": "variable", "arguments": {"name": "w", "dtype": "float64", "shape": [3, 2, 3, 3]}},
    {"op": "conv", "arguments": {"x": {"tensor": 0}, "w": {"tensor": 1}, "padding": [1, 1]}},
    {"op": "tanh", "arguments": {"x": {"tensor": 2}}},
    {"op": "output", "arguments": {"x": {"tensor": 3}}}]})";
  Network net(DType::f64);
  net.declare_weights("w");
  const std::string begin =
      net.add({net.input({2, 5, 4})},
              fmt::format("weights: 'w' stored_graph {{ training: {0:?} evaluation: {0:?} "
                          "variables {{ name: 'w' dims: [3, 2, 3, 3] }} }}",
                          calls));
  net.add({begin}, fmt::format("graph_part {{ graph: '{}' is_last: true }}", begin));
  CHECK(net.output_shape() == Shape{3, 5, 4});
  check_under_splits(net, DType::f64);
  check_derivatives(net);
}

TEST_CASE("every registered layer has a test row") {
  // The last two are tested above, and `external` in tests/test_extension.py.
  std::set<std::string> tested = {"input", "external", "stored_graph", "graph_part"};
  for (const Row& row : rows()) tested.insert(row.layer.substr(0, row.layer.find(' ')));
  CHECK(tested.size() == all_layer_kinds().size());
}

TEST_CASE("gradients of shared weights add up, across orientations") {
  for (const DType dtype : {DType::f32, DType::f64}) {
    Network net(dtype);
    net.declare_weights("matrix");
    net.declare_weights("bias");
    const std::string layer =
        "weights: ['matrix', 'bias'] channelwise_fully_connected { output_channel_dims: 3 }";
    const std::string hidden = net.add({net.add({net.input({5, 4})}, layer)},
                                       "weights: 'matrix' channelwise_fully_connected { "
                                       "output_channel_dims: 4 transpose { value: true } }");
    net.add({hidden}, layer);
    check_under_splits(net, dtype);
    check_derivatives(net);
  }
}

TEST_CASE("stop_gradient passes no gradient") {
  Graph graph = network_of({{{4}}, "stop_gradient {}"}, DType::f32).graph(2, 1, std::nullopt);
  output_with_gradients(last_output(graph));
  Bindings bindings = random_bindings(graph);
  CHECK(run_split(graph, bindings).back().values == std::vector<double>(8, 0));
}

TEST_CASE("dropout keeps the right share in training, anew in each step, and all otherwise") {
  const Network net = network_of({{{4000}}, "dropout { keep_prob: 0.8 }"}, DType::f32);
  const auto run = [&](bool is_training, double step) {
    Bindings bindings = {{"x0", Array({2, 4000}, 1)}, {"step", Array({}, step)}};
    return run_split(net.graph(2, 1, std::nullopt, is_training), bindings).back().values;
  };
  const std::vector<double> first = run(true, 0);
  const Index kept = std::ranges::count(first, 1.25);
  CHECK(std::abs(kept - 6400) < 150);
  CHECK(std::ranges::count(first, 0) == 8000 - kept);
  CHECK(first != run(true, 1));
  CHECK(run(false, 0) == std::vector<double>(8000, 1));
}

TEST_CASE(
    "batch norm's statistics are of the whole batch, or of the groups that the file asks for") {
  const auto run = [](const std::string& settings, const std::vector<double>& x) {
    const Network net =
        network_of({{{1}},
                    "batch_normalization { decay: 0.5 epsilon: 1e-12 no_bessel_correction: true " +
                        settings + " }"},
                   DType::f64);
    Bindings state = {{"x0", {{std::ssize(x), 1}, x}},
                      {"n2_scale", Array({1}, 1)},
                      {"n2_bias", Array({1})},
                      {"n2_running_mean", Array({1})},
                      {"n2_running_variance", Array({1}, 1)}};
    const Array y = run_split(net.graph(std::ssize(x), 2, std::nullopt), state).back();
    return Array({std::ssize(x) + 2}, joined(y.values, {state["n2_running_mean"].values[0],
                                                        state["n2_running_variance"].values[0]}));
  };
  check_close(run("", {-5, 1, 3, 9}), {{6}, {-1.4, -0.2, 0.2, 1.4, 1, 13}}, 1e-9);
  check_close(run("statistics_group_size: 1", {-5, 1, 3, 9}), {{6}, {-1, 1, -1, 1, 1, 5}}, 1e-9);
  check_close(run("unbiased_running_variance: true", {-5, 1, 3, 9}),
              {{6}, {-1.4, -0.2, 0.2, 1.4, 1, 0.5 + 50.0 / 3}}, 1e-9);
  check_close(run("", {7}), {{3}, {0, 0, 1}}, 1e-9);
}

}  // namespace
}  // namespace tilewise::testing
