#include "ops/concat.hpp"
#include "ops/contract.hpp"
#include "ops/conv.hpp"
#include "ops/map.hpp"
#include "ops/normalize.hpp"
#include "ops/parameter.hpp"
#include "ops/pool.hpp"
#include "ops/reduce.hpp"
#include "ops/reshape.hpp"
#include "ops/softmax.hpp"
#include "ops/transpose.hpp"
#include "support/random_network.hpp"
#include "transforms/gradients.hpp"

namespace tilewise::testing {
namespace {

std::vector<Chain> chains_of(const Program& program) {
  std::vector<Chain> chains;
  for (const Step& step : steps_of<steps::Compute>(program)) {
    if (const auto chain = std::get<steps::Compute>(step.action).chain) chains.push_back(*chain);
  }
  return chains;
}

Value weights(Value like, const Shape& shape) {
  return variable(like.graph(), "w", {like.dtype(), shape});
}

Value attention(Value q) {
  const Value k = batch(q.graph(), "k", q.shape(), q.dtype());
  const Value v = batch(q.graph(), "v", q.shape(), q.dtype());
  const Value scores = contract(q, {0, 1, 2, 4}, k, {0, 1, 3, 4}, {0, 1, 2, 3});
  return contract(softmax(scores * 0.5, {3}), {0, 1, 2, 3}, v, {0, 1, 3, 4}, {0, 1, 2, 4});
}

// The random networks of partition_test.cpp check the values of these chains.
TEST_CASE("most random networks have chains, of which many combine results or need scratch") {
  std::map<Chain::Place::Kind, std::set<int>> seeds;
  for (int seed = 0; seed < 100; ++seed) {
    const Graph graph = RandomCase(seed, 1 + seed % 3).graph();
    for (const Chain& chain :
         chains_of(program_of(graph, 0, {.chaining = Chaining::at_any_cost}))) {
      for (const Chain::Link& link : chain.links) {
        for (const Chain::Place& place : link.places) seeds[place.kind].insert(seed);
      }
    }
  }
  CHECK(seeds[Chain::Place::Kind::stored].size() > 50);
  CHECK(seeds[Chain::Place::Kind::combined].size() > 25);
  CHECK(seeds[Chain::Place::Kind::scratch].size() > 25);
}

TEST_CASE("chains match the reference on any number of threads") {
  const Windows cube(3, {3, 1, 1});
  const struct {
    const char* why;
    Shape shape;
    std::function<Value(Value)> build;
  } cases[] = {
      {"a convolution, its bias and pooling",
       {2, 3, 8, 8, 6},
       [&](Value x) {
         const Value y = conv(x, weights(x, {5, 3, 3, 3, 3}), cube);
         return pool(map("Elu", {y + variable(x.graph(), "b", {x.dtype(), {1, 5, 1, 1, 1}}), 1}),
                     PoolMode::average, Windows(3, {2, 2}));
       }},
      {"a convolution and its statistics",
       {1, 2, 6, 4, 5},
       [&](Value x) {
         const Value y = conv(x, weights(x, {4, 2, 3, 3, 3}), cube);
         return normalize(y, population_along(y, {0, 2, 3, 4}, 1e-3)).y;
       }},
      {"slabs that lie in the padding",
       {1, 2, 4, 5},
       [&](Value x) { return square(conv(x, weights(x, {3, 2, 3, 3}), {{3, 1, 5}, {3, 1, 1}})); }},
      {"attention that keeps its probabilities", {2, 3, 8, 4}, attention},
      {"attention that repeats them", {2, 2, 48, 3}, attention},
      {"a maximum over the slabs",
       {6, 4, 5},
       [&](Value x) {
         return max(contract(x, {0, 1, 3}, weights(x, {5, 7}), {3, 2}, {0, 1, 2}), {0, 1});
       }},
  };
  for (const auto& c : cases) {
    for (const int threads : {1, 2, 5}) {
      INFO(std::string(c.why), " on ", threads);
      Graph graph;
      output_with_gradients(c.build(batch(graph, "x", c.shape)));
      const CompileOptions options{.chaining = Chaining::at_any_cost};
      CHECK_FALSE(chains_of(program_of(graph, 0, options)).empty());
      check_against_reference(
          graph, DType::f32,
          {.threads = threads,
           .compile = options,
           .convolutions = threads == 2 ? Convolutions::winograd : Convolutions::exact});
    }
  }
}

TEST_CASE("long attention never holds its scores") {
  Graph graph;
  output_with_gradients(attention(batch(graph, "q", {2, 4, 4096, 16})));
  const Index one_head = Index{4096} * 4096 * size_of(DType::f32);
  CHECK(program_of(graph).arena_bytes() < one_head);
}

TEST_CASE("expansions that move among other steps still match the reference") {
  for (const Mesh& mesh : {Mesh{}, Mesh{.sample = 2}}) {
    Graph graph(mesh);
    const Value q = batch(graph, "q", {2, 1, 512, 1});
    output_with_gradients(attention(q) * q);
    check_against_reference(graph, DType::f32, {.threads = 2});
  }
}

TEST_CASE("a large weight gradient that need not travel is never stored") {
  Network net;
  net.add({net.input({4096})}, "fully_connected { num_neurons: 4096 }");
  const Index matrix = Index{4096} * 4096 * size_of(DType::f32);
  CHECK(program_of(net.training_step(16, {})).arena_bytes() < matrix / 4);
}

TEST_CASE("heads are split and joined without a copy") {
  Graph graph;
  const Value x = transpose(reshape(-batch(graph, "x", {2, 8, 12}), {2, 8, 3, 4}), {0, 2, 1, 3});
  graph.output(square(reshape(transpose(attention(x), {0, 2, 1, 3}), {2, 8, 12})));
  for (const Step& step : steps_of<steps::Compute>(program_of(graph))) {
    CHECK(std::get<steps::Compute>(step.action).call.op->describe() != "copy");
  }
  check_against_reference(graph, DType::f32);
}

TEST_CASE("parts are computed straight into their concatenation") {
  for (const Mesh& mesh : {Mesh{}, Mesh{.width = 2}, Mesh{.channel = 2}}) {
    Graph graph(mesh);
    const Value x = batch(graph, "x", {2, 4, 10});
    const Value joint = concat({square(x), -batch(graph, "y", {2, 4, 10})}, 1);
    graph.output(sum(joint, {0, 1, 2}));
    check_against_reference(graph, DType::f32);
    // A pass for each part, and one for the sum.
    if (mesh.channel == 1) CHECK(steps_of<steps::Compute>(program_of(graph)).size() == 3);
  }
}

}  // namespace

}  // namespace tilewise::testing
