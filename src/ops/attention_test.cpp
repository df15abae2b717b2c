#include "ops/attention.hpp"

#include "ops/attention_fusion.hpp"
#include "ops/contract.hpp"
#include "ops/convert.hpp"
#include "ops/generate.hpp"
#include "ops/map.hpp"
#include "ops/parameter.hpp"
#include "ops/reshape.hpp"
#include "ops/softmax.hpp"
#include "ops/transpose.hpp"
#include "support/harness.hpp"

namespace tilewise::testing {
namespace {

using Change = std::function<Value(Value)>;

struct AttentionCase {
  const char* why;
  /// Of the scores and of the probabilities.
  Change before = std::identity();
  Change after = std::identity();
  /// Samples, heads, queries and keys.
  Shape scores = {2, 3, 11, 19};
  Index depth = 5;
  Index width = 7;
  Index key_heads = 3;
  bool is_fused = true;

  /// With its gradients.
  Graph graph(const Mesh& mesh, bool fuses) const {
    Graph graph = graph_on_tested_device(mesh);
    const Value queries = batch(graph, "q", {scores[0], scores[1], scores[2], depth});
    const auto other = [&](const char* name, Index columns) {
      const Value x = batch(graph, name, {scores[0], key_heads, scores[3], columns});
      return key_heads > 1 ? x : reshape(x, {scores[0], scores[3], columns});
    };
    const Axes heads = key_heads > 1 ? Axes{0, 1} : Axes{0};
    const Value products =
        contract(queries, {0, 1, 2, 4}, other("k", depth), joined(heads, {3, 4}), {0, 1, 2, 3});
    const Value y = contract(after(softmax(before(products), {3})), {0, 1, 2, 3}, other("v", width),
                             joined(heads, {3, 4}), {0, 2, 1, 4});
    output_with_gradients(fuses ? fuse_attention(y) : y);
    return graph;
  }
};

Value bias(Value scores, const char* name, const Axes& broadcast) {
  Type type = scores.type();
  for (const int axis : broadcast) type.shape[axis] = 1;
  return variable(scores.graph(), name, type);
}

Value coordinates(Value scores, int axis) { return iota(scores.graph(), scores.type(), axis); }

Value causal(Value scores) {
  return where(map("Greater", {coordinates(scores, 3), coordinates(scores, 2)}), -HUGE_VAL, scores);
}

Value with_dropout(Value x) {
  const Value step = constant(x.graph(), 7, {DType::f64, {}});
  const Value numbers = random(x, {5}, Variate::uniform, step, constant(x.graph(), 0, step.type()));
  return x * (map("Less", {numbers, 0.75}) * (1 / 0.75));
}

std::vector<AttentionCase> attention_cases() {
  const auto banded = [](Value s) {
    return where(map("Less", {map("Abs", {coordinates(s, 3) - 4 * coordinates(s, 2)}), 9}), s,
                 -HUGE_VAL);
  };
  return {
      {"plain"},
      {"scaled", [](Value s) { return 3 * s / 2; }},
      {"a scale for each head", [](Value s) { return s * bias(s, "scale", {0, 2, 3}); }},
      {"causal", causal},
      {.why = "causal, with more queries than keys", .before = causal, .scores = {1, 3, 70, 35}},
      {.why = "causal over several blocks",
       .before = causal,
       .scores = {1, 1, 401, 401},
       .depth = 2,
       .width = 1,
       .key_heads = 1},
      {"a bias that samples share", [](Value s) { return s + bias(s, "bias", {0}); }},
      {"a bias for each key", [](Value s) { return s - bias(s, "bias", {1, 2}); }},
      {"a bias for each query", [](Value s) { return s + bias(s, "bias", {3}); }},
      {"biases on both sides of a mask, and then a scale",
       [](Value s) {
         const Value mask = map("Greater", {bias(s, "mask", {1}), 0});
         return (bias(s, "late", {1}) + where(mask, -2, s + bias(s, "early", {}))) * 0.5;
       }},
      {.why = "a mask that hides whole blocks",
       .before = banded,
       .scores = {1, 1, 130, 520},
       .depth = 1,
       .width = 2,
       .key_heads = 1},
      {.why = "a mask for each window",
       .before =
           [](Value s) {
             const Value windows = reshape(s + bias(s, "bias", {0}), {2, 3, 3, 4, 4});
             return reshape(windows + bias(windows, "mask", {0, 2}), s.shape());
           },
       .scores = {6, 3, 4, 4}},
      {.why = "grouped queries", .key_heads = 1},
      {.why = "one query", .scores = {2, 3, 1, 40}, .depth = 32, .width = 48},
      {.why = "the widest rows",
       .scores = {1, 1, 18, 35},
       .depth = 128,
       .width = 120,
       .key_heads = 1},
      {.why = "one key", .scores = {2, 3, 9, 1}},
      {.why = "dropout", .before = causal, .after = with_dropout, .scores = {2, 3, 53, 77}},
      {"a mask that fills in what the causal one hid",
       [](Value s) { return where(map("Greater", {bias(s, "mask", {}), 0}), 1, causal(s)); },
       std::identity(),
       {2, 3, 11, 19},
       5,
       7,
       3,
       false},
      {.why = "capped scores",
       .before = [](Value s) { return map("Tanh", {s}); },
       .is_fused = false},
      {.why = "a negative scale",
       .before = [](Value s) { return (s + 1) * -1; },
       .is_fused = false},
      {.why = "squared probabilities", .after = square, .is_fused = false},
  };
}

bool has_attention(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, op_as<Attention>);
}

TEST_CASE("attention matches the reference in each type" * doctest::test_suite("device") *
          doctest::skip(tested_device() == Device::cpu)) {
  for (int number = 0; const AttentionCase& c : attention_cases()) {
    if (!c.is_fused) continue;
    INFO(std::string(c.why));
    const bool is_split = ++number % 4 == 0 || c.scores[3] == 77;
    Graph graph = c.graph({.height = is_split ? 2 : 1}, true);
    REQUIRE(has_attention(graph));
    check_against_reference(graph, DType::f32, {.floor = 0.01});
    graph.outputs.erase(graph.outputs.begin() + 1);
    Bindings bindings = coarse_bindings(graph);
    const std::vector<Array> expected = run_reference(graph, bindings);
    const DType narrow = number % 2 == 0 ? DType::f16 : DType::bf16;
    const std::vector<Array> found = run_split(placed(graph, Device::gpu, narrow), bindings);
    for (int i = 0; i < count_of(found); ++i) {
      const bool is_zero = std::ranges::max(expected[i].values) < 1e-9;
      check_close(found[i], expected[i], narrow == DType::f16 ? 5e-3 : 4e-2, is_zero ? 1 : 0);
    }
  }
}

TEST_CASE("fused attention equals its products and softmax, in the reference and in the kernels") {
  for (const AttentionCase& c : attention_cases()) {
    INFO(std::string(c.why));
    const Graph fused = c.graph({}, true);
    CHECK(has_attention(fused) == c.is_fused);
    Bindings bindings = random_bindings(fused);
    const std::vector<Array> expected = run_reference(c.graph({}, false), bindings);
    const auto check = [&](const std::vector<Array>& actual, double tolerance) {
      for (int output = 0; output < count_of(expected); ++output) {
        CAPTURE(output);
        check_close(actual[output], expected[output], tolerance);
      }
    };
    check(run_reference(fused, bindings), 1e-11);
    for_each_instruction_set([&] {
      for (const int threads : {1, 3, 7})
        check(run_split(fused, bindings, {.threads = threads}), 2e-5);
    });
    check(run_split(fused, bindings, {.compile = {.budget = 100}}), 2e-5);
    for (const Mesh mesh :
         {Mesh{.sample = 2, .channel = 2}, {.channel = 3}, {.height = 3, .width = 2}}) {
      INFO(format_mesh(mesh));
      check(run_split(c.graph(mesh, true), bindings), 2e-5);
    }
  }
}

TEST_CASE("attention over 32768 tokens needs no memory for its scores") {
  const AttentionCase c{
      .before = causal, .scores = {1, 8, 32768, 32768}, .depth = 64, .width = 64, .key_heads = 8};
  CHECK(program_of(c.graph({}, true)).arena_bytes() < Index{700} << 20);
}

}  // namespace
}  // namespace tilewise::testing
