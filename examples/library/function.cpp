// Runs a graph of its own on the engine, on any number of ranks: two forward passes, then both
// backward passes. It checks the gradients against finite differences.

#include <cmath>
#include <cstdio>

#include "engine/engine.hpp"
#include "engine/world.hpp"
#include "ops/conv.hpp"
#include "ops/map.hpp"
#include "ops/parameter.hpp"
#include "ops/reduce.hpp"

using namespace tilewise;

namespace {

/// This rank's box of a tensor of doubles.
struct Shard {
  /// Its entries depend on `seed` and on their place in the whole tensor, and not on the sharding.
  Shard(const Distribution& sharding, int rank, double seed) : shape(shape_of(sharding.box(rank))) {
    for_each_run(sharding.shape, sharding.box(rank), [&](Interval run) {
      for (Index i = run.begin; i < run.end; ++i)
        values.push_back(std::sin(seed * static_cast<double>(i + 1)));
    });
  }

  TensorView view() { return {values.data(), DType::f64, shape}; }

  Shape shape;
  std::vector<double> values;
};

/// Two convolutions over an image whose rows are split, and then a mean.
Function compile_network(Runtime& runtime, const Mesh& mesh) {
  Graph graph(mesh);
  const Value x = input(graph, "x", {DType::f64, {1, 2, 12, 7}});
  const Value w = variable(graph, "w", {DType::f64, {2, 2, 3, 3}});
  const Windows windows(2, {.size = 3, .pad = 1});
  const Value y = conv(map("Tanh", {conv(x, w, windows)}), w, windows);
  graph.output(mean(square(y), {0, 1, 2, 3}));
  return {runtime,
          std::move(graph),
          {.shardings = {{"x", split_by_name(mesh, x.shape())}}, .differentiable = {"w"}}};
}

/// Returns the greatest error of a gradient.
double check_gradients(Communicator& ranks) {
  Engine engine(ranks);
  Function network = compile_network(engine.runtime(), {.height = ranks.size()});
  const auto shard = [&](const std::string& name, double seed) {
    return Shard(network.sharding(name), ranks.rank(), seed);
  };
  const auto w = std::make_shared<Shard>(shard("w", 1));
  network.adopt("w", {DType::f64, w->shape}, {w, reinterpret_cast<std::byte*>(w->values.data())});

  double loss = 0;
  const std::array outputs = {TensorView{&loss, DType::f64, {1, 1, 1, 1}}};
  std::array images = {shard("x", 2), shard("x", 3)};
  const auto forward = [&](Shard& image) {
    return network.forward({{"x", image.view()}}, outputs);
  };
  std::array frames = {forward(images[0]), forward(images[1])};

  double one = 1;
  const std::array output_gradients = {TensorView{&one, DType::f64, {1, 1, 1, 1}}};
  std::array gradients = {shard("w", 0), shard("w", 0)};
  for (const int i : {0, 1})
    network.backward(std::move(frames[i]), output_gradients, {{"w", gradients[i].view()}});

  // The function reads the adopted memory, so it sees each change.
  constexpr double step = 1e-6;
  double worst = 0;
  for (const int i : {0, 1}) {
    for (int entry = 0; double& weight : w->values) {
      const auto loss_at = [&, original = weight](double shift) {
        weight = original + shift;
        forward(images[i]);
        weight = original;
        return loss;
      };
      const double slope = (loss_at(step) - loss_at(-step)) / (2 * step);
      const double error = std::abs(slope - gradients[i].values[entry++]);
      if (!(error <= worst)) worst = error;
    }
  }
  return worst;
}

}  // namespace

int main() try {
  Communicator& ranks = World::get().ranks();
  const double error = check_gradients(ranks);
  if (ranks.rank() == 0)
    fmt::print("On {} rank(s), the gradients are off by at most {:.1e}\n", ranks.size(), error);
  return error < 1e-6 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 2;
}
