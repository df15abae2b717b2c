#include "engine/function.hpp"

#include <cmath>
#include <numeric>

#include "comm/in_process.hpp"
#include "engine/engine.hpp"
#include "ops/conv.hpp"
#include "ops/convert.hpp"
#include "ops/map.hpp"
#include "ops/normalize.hpp"
#include "ops/parameter.hpp"
#include "ops/pool.hpp"
#include "ops/reduce.hpp"
#include "scalar/philox.hpp"
#include "support/harness.hpp"

namespace tilewise::testing {
namespace {

TensorView view_of(Array& array) { return {array.values.data(), DType::f64, array.shape}; }

Array noise(const Shape& shape, int seed) {
  Array array(shape);
  RandomStream().fill(Variate::normal, seed, 0, entries(shape), array.values.data());
  return array;
}

Array box_of(const Array& whole, const Box& box) {
  Array part(shape_of(box), std::vector<double>());
  for_each_run(whole.shape, box, [&](Interval run) {
    part.values.insert(part.values.end(), whole.values.begin() + run.begin,
                       whole.values.begin() + run.end);
  });
  return part;
}

void adopt_array(Function& function, const std::string& name, Array& array) {
  function.adopt(name, {DType::f64, array.shape},
                 {Memory(), reinterpret_cast<std::byte*>(array.values.data())});
}

Graph two_convolutions(const Mesh& mesh) {
  Graph graph(mesh);
  const Value x = batch(graph, "x", {2, 2, 9, 5}, DType::f64);
  const Value w = variable(graph, "w", {DType::f64, {2, 2, 3, 3}});
  const Windows windows(2, {.size = 3, .pad = 1});
  const Value first = conv(x, w, windows);
  const Value hidden = map("Tanh", {normalize(first, population_along(first, {0, 2, 3}, 1e-5)).y});
  graph.output(pool(conv(hidden, w, windows), PoolMode::average, {{2, 2}, {}}));
  return graph;
}

/// The slope of `dy . y` along a direction of one tensor, by central differences of the reference.
double slope_along(Bindings bindings, const std::string& name, const Array& direction,
                   const Array& dy) {
  const auto objective_after = [&](double step) {
    for (Index i = 0; i < entries(direction.shape); ++i)
      bindings[name].values[i] += step * direction.values[i];
    const Array y = run_reference(two_convolutions({}), bindings)[0];
    return std::inner_product(y.values.begin(), y.values.end(), dy.values.begin(), 0.0);
  };
  const double high = objective_after(1e-6);
  return (high - objective_after(-2e-6)) / 2e-6;
}

TEST_CASE("two forward passes and then both backward passes give the finite differences") {
  const struct {
    const char* why;
    Mesh mesh;
    std::optional<Index> budget;
  } cases[] = {{"one rank", {}},
               {"halos", {.height = 3}},
               {"a rank without a sample", {.sample = 3}},
               {"activation checkpointing", {.height = 3}, 0}};
  for (const auto& c : cases) {
    INFO(std::string(c.why));
    const Shape image = {2, 2, 9, 5};
    const Shape result = {2, 2, 4, 5};
    const Array weights = noise({2, 2, 3, 3}, 0);
    // For each pass and rank: the slopes along directions of x and w.
    std::array<std::array<std::array<double, 2>, 3>, 2> slopes{};
    run_in_process(c.mesh.ranks(), [&](Communicator& self) {
      Engine engine(self);
      engine.runtime().poison = true;
      Function function(engine.runtime(), two_convolutions(c.mesh),
                        {.shardings = {{"x", split_by_name(c.mesh, image)}, {"w", {c.mesh.flat()}}},
                         .output_shardings = {{0, split_by_name(c.mesh, result)}},
                         .differentiable = {"x", "w"},
                         .compile = {.budget = c.budget}});
      const Box own = function.sharding("x").box(self.rank());
      const Box own_result = function.output_sharding(0).box(self.rank());
      Array w = weights;
      adopt_array(function, "w", w);
      std::vector<Frame> frames;
      for (const int pass : {0, 1}) {
        Array x = box_of(noise(image, 1 + pass), own);
        Array y(shape_of(own_result));
        frames.push_back(function.forward({{"x", view_of(x)}}, std::array{view_of(y)}));
      }
      for (const int pass : {0, 1}) {
        Array dy = box_of(noise(result, 3 + pass), own_result);
        Array dx(shape_of(own));
        Array dw(w.shape);
        function.backward(std::move(frames[pass]), std::array{view_of(dy)},
                          {{"x", view_of(dx)}, {"w", view_of(dw)}});
        const auto along = [](const Array& gradient, const Array& direction) {
          return std::inner_product(gradient.values.begin(), gradient.values.end(),
                                    direction.values.begin(), 0.0);
        };
        slopes[pass][self.rank()] = {along(dx, box_of(noise(image, 5), own)),
                                     along(dw, noise(w.shape, 6))};
      }
    });
    for (const int pass : {0, 1}) {
      const Bindings start = {{"x", noise(image, 1 + pass)}, {"w", weights}};
      const Array dy = noise(result, 3 + pass);
      const double along_w = slope_along(start, "w", noise(weights.shape, 6), dy);
      double along_x = 0;
      for (int rank = 0; rank < c.mesh.ranks(); ++rank) {
        along_x += slopes[pass][rank][0];
        CHECK(slopes[pass][rank][1] == doctest::Approx(along_w).epsilon(1e-6));
      }
      CHECK(along_x == doctest::Approx(slope_along(start, "x", noise(image, 5), dy)).epsilon(1e-6));
    }
  }
}

/// y = scale * x * x, and each forward pass then doubles the scale.
struct Squares {
  static Graph build() {
    Graph graph;
    const Value x = input(graph, "x", {DType::f64, {2}});
    const Value scale = variable(graph, "scale", {DType::f64, {2}}, 1);
    graph.output(scale * x * x);
    graph.output(convert(map("Less", {x, 0}), DType::boolean));
    graph.update(scale, scale * 2);
    return graph;
  }

  Frame forward(Array x) {
    return function.forward(
        {{"x", view_of(x)}},
        std::array{view_of(y), TensorView{is_negative.data(), DType::boolean, {2}}});
  }

  std::vector<double> backward(Frame&& frame) {
    Array ones({2}, 1);
    Array dx({2});
    function.backward(std::move(frame), std::array{view_of(ones), TensorView()},
                      {{"x", view_of(dx)}});
    return dx.values;
  }

  std::unique_ptr<Communicator> rank = make_single_rank();
  Engine engine{*rank};
  Function function{engine.runtime(), build(), {.differentiable = {"x"}}};
  Array y = Array({2});
  std::array<bool, 2> is_negative{};
};

TEST_CASE_FIXTURE(Squares,
                  "updates come before the yield, and a backward pass sees the old values") {
  engine.runtime().poison = true;
  Array scale({2}, {1, 10});
  adopt_array(function, "scale", scale);
  Frame first = forward({{2}, {3, -4}});
  CHECK(y.values == std::vector<double>{9, 160});
  CHECK(is_negative == std::array{false, true});
  CHECK(scale.values == std::vector<double>{2, 20});
  Frame second = forward({{2}, {1, 2}});
  // A frame that is dropped goes back to the pool, and disturbs no other.
  forward({{2}, {7, 7}});
  CHECK(backward(std::move(second)) == std::vector<double>{4, 80});
  CHECK(backward(std::move(first)) == std::vector<double>{6, -80});
  CHECK(scale.values == std::vector<double>{8, 80});
  CHECK(engine.runtime().variables.copied_bytes() == 0);
}

TEST_CASE_FIXTURE(Squares, "adopted memory may change or move between calls") {
  Array scale({2}, 1);
  adopt_array(function, "scale", scale);
  forward(Array({2}, 1));
  scale.values = {5, 6};
  forward(Array({2}, 1));
  CHECK(y.values == std::vector<double>{5, 6});
  Array moved({2}, {7, 8});
  adopt_array(function, "scale", moved);
  forward(Array({2}, 1));
  CHECK(y.values == std::vector<double>{7, 8});
  CHECK(scale.values == std::vector<double>{10, 12});
}

TEST_CASE_FIXTURE(Squares, "a frame survives another function, whose run grows the arena") {
  engine.runtime().poison = true;
  Frame frame = forward({{2}, {3, -4}});
  Graph large;
  large.output(variable(large, "other", {DType::f32, {1 << 16}}, 1) + 1);
  CHECK(Function(engine.runtime(), std::move(large)).run({}).output(0).values.back() == 2);
  CHECK(backward(std::move(frame)) == std::vector<double>{6, -8});
}

TEST_CASE_FIXTURE(Squares, "a bad call is refused with its cause, and changes nothing") {
  using doctest::Contains;
  Frame frame = forward({{2}, {3, -4}});
  Array three({3});
  CHECK_THROWS_WITH_AS(forward(three), Contains("needs double of shape [2]"), InputError);
  CHECK_THROWS_WITH_AS(function.forward({}, {}), Contains("lacks the input 'x'"), InputError);
  CHECK_THROWS_WITH_AS(adopt_array(function, "scale", three), Contains("shape [3]"), InputError);
  CHECK_THROWS_WITH_AS(function.sharding("scales"), Contains("Did you mean 'scale'"), InputError);
  Squares other;
  CHECK_THROWS_WITH_AS(backward(other.forward(Array({2}, 1))), Contains("another function"),
                       InputError);
  CHECK(backward(std::move(frame)) == std::vector<double>{6, -8});
  // NOLINTNEXTLINE(bugprone-use-after-move)
  CHECK_THROWS_WITH_AS(backward(std::move(frame)), Contains("has had its backward"), InputError);
}

TEST_CASE("the engine compiles a key once, and keeps only so many functions") {
  const auto rank = make_single_rank();
  Engine engine(*rank);
  const auto first = engine.function("first", Squares::build);
  CHECK(engine.function("first", Squares::build) == first);
  CHECK(engine.compilations() == 1);
  for (int i = 0; i < 100; ++i) engine.function(std::to_string(i), Squares::build);
  CHECK(first.use_count() == 1);
}

}  // namespace
}  // namespace tilewise::testing
