#include <cstdlib>
#include <numeric>

#include <doctest/doctest.h>
#include <fmt/format.h>

#include "comm/mpi.hpp"
#include "ops/concat.hpp"
#include "ops/contract.hpp"
#include "ops/conv.hpp"
#include "ops/convert.hpp"
#include "ops/gather.hpp"
#include "ops/generate.hpp"
#include "ops/map.hpp"
#include "ops/parameter.hpp"
#include "ops/pool.hpp"
#include "ops/reduce.hpp"
#include "ops/resample.hpp"
#include "ops/reshape.hpp"
#include "ops/scan.hpp"
#include "ops/softmax.hpp"
#include "ops/sort.hpp"
#include "ops/tessellate.hpp"
#include "ops/transpose.hpp"
#include "support/harness.hpp"
#include "support/kernel_cases.hpp"
#include "support/random_network.hpp"

namespace tilewise::testing {
namespace {

// Tests that every device must pass. TILEWISE_TEST_DEVICE=gpu runs them on a GPU, not the CPU.

int networks() {
  const char* count = std::getenv("TILEWISE_TEST_NETWORKS");
  return count == nullptr ? 24 : std::stoi(count);
}

/// Limits that make small tensors take the code paths of large ones.
constexpr gpu::Settings tight = {.large_entries = 400, .busy_threads = 2048};

/// `x` as the result of a matrix product, which mixed precision stores in its narrow type.
Value through_product(Value x) {
  const Axes all = axis_range(0, x.rank());
  const Value one = constant(x.graph(), 1, {x.dtype(), {1}});
  return reshape(contract(reshape(x, joined(x.shape(), {1})), axis_range(0, x.rank() + 1), one,
                          {x.rank()}, all),
                 x.shape());
}

/// The greatest difference, relative to the largest expected entry. It is 0 for a tensor that is
/// 0 in theory.
double distance(const Array& actual, const Array& expected) {
  double scale = 0;
  double greatest = 0;
  for (std::size_t i = 0; i < expected.values.size(); ++i) {
    scale = std::max(scale, std::abs(expected.values[i]));
    greatest = std::max(greatest, std::abs(actual.values[i] - expected.values[i]));
  }
  return scale > 1e-6 ? greatest / scale : 0;
}

void check_random_case(int seed, int ranks, Communicator* world = nullptr) {
  const RandomCase c(seed, ranks);
  INFO(fmt::format("seed {}: {}", seed, c.describe()));
  Graph graph = placed(c.graph(), tested_device());
  for (int i = 0; i < count_of(graph.origins) && seed % 7 == 6; i += 2)
    graph.origins[i].device = Device::cpu;
  RunOptions options{.compile = c.options, .world = world};
  if (seed % 3 > 0) options.compile.chaining = Chaining::at_any_cost;
  if (seed % 5 > 2) options.gpu = tight;
  check_against_reference(graph, c.dtype, options);
}

TEST_SUITE_BEGIN("device");

TEST_CASE("primitives match the reference") {
  for (const KernelCase& c : kernel_cases()) {
    for (const DType dtype : {DType::f32, DType::f64}) {
      INFO(std::string(c.why), " in ", std::string(name_of(dtype)));
      Graph graph = graph_on_tested_device();
      output_with_gradients(c.build(batch(graph, "x", c.shape, dtype)));
      RunOptions options{.floor = 0};
      if (dtype == DType::f64) options.gpu = tight;
      check_against_reference(placed(graph, tested_device()), dtype, options);
    }
  }
}

TEST_CASE("primitives on narrow types match the reference") {
  int number = 0;
  for (const KernelCase& c : kernel_cases()) {
    const DType storage = ++number % 2 == 0 ? DType::f16 : DType::bf16;
    INFO(std::string(c.why), " in ", std::string(name_of(storage)));
    Graph graph = graph_on_tested_device();
    output_with_gradients(through_product(c.build(through_product(batch(graph, "x", c.shape)))));
    Bindings bindings = coarse_bindings(graph);
    const std::vector<Array> expected = run_reference(graph, bindings);
    const std::vector<Array> actual = run_split(placed(graph, tested_device(), storage), bindings);
    for (int i = 0; i < count_of(expected); ++i) {
      CAPTURE(i);
      // Skip the objective: it sums terms of both signs, and loses digits to cancellation.
      if (i != 1) check_close(actual[i], expected[i], storage == DType::f16 ? 2e-3 : 2e-2, 0);
    }
  }
}

TEST_CASE("narrow types leave a maximum among its entries") {
  Graph graph;
  const Value x =
      through_product(batch(graph, "x", {3, 2})) + variable(graph, "b", {DType::f32, {1, 2}});
  graph.output(argmax(x, {1}));
  graph.output(softmax(x, {1}));
  Bindings bindings = {{"x", {{3, 2}, {1, 2, 4, 3, 0, 0x1p20}}}, {"b", {{1, 2}, {3000.7, 3000.7}}}};
  const std::vector<Array> expected = run_reference(graph, bindings);
  const std::vector<Array> actual =
      run_split(placed(graph, tested_device(), DType::bf16), bindings);
  for (const int i : {0, 1}) check_close(actual[i], expected[i], 1e-3);
}

TEST_CASE("narrow types round to the nearest, and ties to even") {
  const struct {
    DType storage;
    double step;
    double too_large;
  } cases[] = {{DType::f16, 0x1p-10, 65520}, {DType::bf16, 0x1p-7, 3.4e38}};
  for (const auto [storage, step, too_large] : cases) {
    CAPTURE(step);
    Array given({19}, 1 + 0.75 * step);
    Array expected({19}, 1 + step);
    for (const int first : {0, 14}) {
      std::ranges::copy(
          std::array<double, 5>{1 + step / 2, -1 - 1.5 * step, too_large, NAN, -HUGE_VAL},
          given.values.begin() + first);
      std::ranges::copy(std::array<double, 5>{1, -1 - 2 * step, HUGE_VAL, NAN, -HUGE_VAL},
                        expected.values.begin() + first);
    }
    Graph graph;
    graph.output(through_product(variable(graph, "x", {DType::f32, given.shape})));
    Bindings bindings = {{"x", given}};
    check_close(run_split(placed(graph, tested_device(), storage), bindings)[0], expected, 0);
  }
}

TEST_CASE("operators and their gradients match the reference") {
  for (const DType dtype : {DType::f32, DType::f64}) {
    Graph graph;
    std::vector<Term> terms;
    for (const char* name : {"a", "b", "c"})
      terms.emplace_back(0.5 + 0.45 * batch(graph, name, {5, 7}, dtype));
    Values results;
    for (const Formula formula : Formula::all_values()) {
      if (!formula.takes(dtype)) continue;
      std::vector<Term> some(terms.begin(), terms.begin() + formula.arity());
      if (formula.name() == "Acosh") some[0] = some[0] + 1;
      graph.output(results.emplace_back(map(formula, some)));
    }
    output_with_gradients(concat(results, 0));
    check_against_reference(placed(graph, tested_device()), dtype, {.tolerance = 1e-5, .floor = 0});
  }
}

TEST_CASE("integers and booleans match the reference, in all their operations") {
  for (int ranks = 0; const DType dtype :
                      {DType::i64, DType::i32, DType::i16, DType::i8, DType::u8, DType::boolean}) {
    INFO(std::string(name_of(dtype)));
    Graph graph({.height = ranks++ % 3 + 1});
    std::vector<Term> terms;
    for (const char* name : {"a", "b", "c"})
      terms.emplace_back(convert(batch(graph, name, {2, 3, 7, 40}, DType::f64) * 9, dtype));
    const Value x = terms[0].value;
    for (const Formula formula : Formula::all_values()) {
      if (formula.takes(DType::i64) && formula.takes(dtype) &&
          (dtype == DType::i64 || formula.slot() % 5 == ranks % 5))
        graph.output(map(formula, {terms.begin(), terms.begin() + formula.arity()}));
    }
    const Value places = convert(terms[1].value, DType::i64);
    const Values others = {sum(x, {2, 3}),
                           max(x, {0, 2}),
                           min(x, {2}),
                           argmax(x, {2}),
                           cumsum(x, 2),
                           cummax(x, 3),
                           sorting_order(x),
                           gather(x, places, 2),
                           scatter(x, places, 2, {2, 3, 5, 40}),
                           pad(concat({x, x}, 2), 3, 1, 45),
                           tessellate(x, {2, 3, 9, 50}),
                           transpose(x, {0, 3, 2, 1}),
                           resample(x, 2, Resampling::Rule::nearest, 11),
                           x / 4,
                           iota(graph, x.type(), 3)};
    for (const Value y : others) graph.output(y);
    Bindings bindings = random_bindings(graph);
    const std::vector<Array> expected = run_reference(graph, bindings);
    const std::vector<Array> actual =
        run_split(placed(graph, tested_device()), bindings, {.threads = 2, .gpu = tight});
    for (int i = 0; i < count_of(expected); ++i) {
      CAPTURE(i);
      check_close(actual[i], expected[i], 0);
    }
  }
}

TEST_CASE("integers keep all their 64 bits") {
  for (const int ranks : {1, 3}) {
    Graph graph({.sample = ranks});
    constexpr Index length = 30'000;
    const Value small = convert(batch(graph, "x", {length}), DType::i64);
    const Value large = small + Term::exact((Index{1} << 62) + 1);
    const Value count = iota(graph, large.type(), 0);
    // The reference computes in double, so only the low bits leave the graph.
    const Values results = {sum(large, {0}),
                            max(large, {0}),
                            cumsum(large, 0),
                            gather(large, count, 0),
                            gather(large, sorting_order(-large), 0),
                            map("FloorDivide", {large, 3})};
    for (const Value y : results) {
      graph.output(map("BitwiseAnd", {y, 0xFFFFFFFF}));
    }
    Bindings bindings = {{"x", Array({length})}};
    std::iota(bindings["x"].values.begin(), bindings["x"].values.end(), 0);
    const std::vector<Array> low =
        run_split(placed(graph, tested_device()), bindings, {.threads = 2});
    CHECK(low[0].values[0] == length * (length + 1) / 2);
    CHECK(low[1].values[0] == length);
    CHECK(low[2].values[99] == 5050);
    CHECK(low[3].values[6] == 7);
    CHECK(low[4].values[1] == length - 1);
    CHECK(low[5].values[1] == (((Index{1} << 62) + 2) / 3 & 0xFFFFFFFF));
  }
}

TEST_CASE("split scans and resampling match the reference") {
  for (int rule = 3; rule < count_of(resampling_rule_names); ++rule) {
    INFO(std::string(resampling_rule_names[rule]));
    Graph graph({.sample = 2 - rule % 2, .height = 2 + rule % 2});
    const Value x = batch(graph, "x", {2, 2, 11, 3}, DType::f64);
    const auto resized = [&](Value y, Index extent) {
      return resample(y, 2, static_cast<Resampling::Rule>(rule), extent);
    };
    const Value y = resized(resized(x, 29), 4);
    const Names names = output_with_gradients(
        rule % 3 == 0 ? cumsum(y, 2) : (rule % 3 == 1 ? cumprod(y, 2) : cummax(y, 2)));
    check_against_reference(placed(graph, tested_device()), DType::f64);
    check_finite_differences(graph, names);
  }
}

TEST_CASE("split windows match the reference") {
  const struct {
    const char* why;
    Index rows;
    Window window;
    Index filters;
  } cases[] = {
      {"unequal padding at the edges", 12, {.size = 3, .pad = 1}, 4},
      {"the same, for an odd number of filters", 11, {.size = 4, .pad = 1}, 3},
      {"7 wide with stride 2", 17, {.size = 7, .stride = 2, .pad = 3}, 3},
      {"stride leaves rows over", 12, {.size = 3, .stride = 4}, 2},
      {"a tile wholly in the padding", 2, {.size = 2, .pad = 4}, 3},
  };
  for (const auto& c : cases) {
    for (const bool in_pieces : {false, true}) {
      INFO(std::string(c.why), in_pieces ? std::string(", in pieces") : "");
      Graph graph({.height = in_pieces ? 2 : 3});
      const Windows windows = {c.window, {.size = 2}};
      const Value x = -batch(graph, "x", {3, 3, c.rows, 5});
      const Value y =
          conv(x, variable(graph, "w", {DType::f32, {c.filters, 3, c.window.size, 2}}), windows);
      if (c.window.pad < c.window.size) graph.output(pool(x, PoolMode::average_inside, windows));
      output_with_gradients(pool(y, PoolMode::max, {{3, 2, 1}, {}}));
      RunOptions options;
      if (in_pieces) options.gpu.large_entries = 21 * (c.window.span() + 2 * c.window.stride) + 1;
      check_against_reference(placed(graph, tested_device()), DType::f32, options);
    }
  }
}

TEST_CASE("a long sum of floats keeps its digits") {
  Graph graph;
  graph.output(sum(variable(graph, "x", {DType::f32, {1 << 22}}), {0}));
  Bindings bindings = {{"x", Array({1 << 22}, 0.1F)}};
  CHECK(run_split(placed(graph, tested_device()), bindings)[0].values[0] ==
        doctest::Approx(0.1F * double{1 << 22}).epsilon(5e-7));
}

TEST_CASE("the first of equal maxima takes a pooling's gradient") {
  Graph graph;
  output_with_gradients(pool(batch(graph, "x", {1, 1, 4}), PoolMode::max, {{3, 1, 1}}));
  Bindings bindings = {{"x", {{1, 1, 4}, {-2, -2, -2, -5}}},
                       {"seed", {{1, 1, 4}, {1, 10, 100, 1000}}}};
  const std::vector<Array> outputs = run_split(placed(graph, tested_device()), bindings);
  CHECK(outputs[0].values == std::vector<double>{-2, -2, -2, -2});
  CHECK(outputs[2].values == std::vector<double>{11, 100, 1000, 0});
}

TEST_CASE("random networks match the reference") {
  for (int seed = 0; seed < networks(); ++seed) check_random_case(7000 + seed, 1 + seed / 2 % 3);
}

TEST_CASE("random networks keep their gradients across a yield") {
  for (int seed = 0; seed < networks() * (tested_device() == Device::cpu ? 12 : 1) / 2; ++seed) {
    const RandomCase c(6000 + seed, 1 + seed / 2 % 4);
    INFO(fmt::format("seed {}: {}", seed, c.describe()));
    RunOptions options{.compile = c.options};
    if (seed % 3 > 0) options.compile.chaining = Chaining::at_any_cost;
    check_backward_pass(
        [&] { return placed(c.net.graph(c.samples, c.placement), tested_device()); }, c.dtype,
        options);
  }
}

TEST_CASE("convolutions that overlap their halo exchanges match the reference") {
  Graph graph = graph_on_tested_device({.height = 2});
  Value x = -batch(graph, "x", {1, 4, 48, 80});
  for (const char* name : {"first", "second"})
    x = -conv(x, variable(graph, name, {DType::f32, {4, 4, 3, 3}}), Windows(2, {3, 1, 1}));
  output_with_gradients(x);
  const auto convolves = [](const Step& step) {
    const auto* compute = std::get_if<steps::Compute>(&step.action);
    return compute != nullptr && compute->call.op->describe().starts_with("conv[");
  };
  CHECK(std::ranges::count_if(program_of(placed(graph, Device::gpu)).steps, convolves) > 2);
  check_against_reference(graph, DType::f32);
}

TEST_CASE("random networks in narrow types stay near the reference") {
  // Rounding can flip a ReLU or a maximum, so a few networks may diverge. All must stay finite.
  int strays = 0;
  for (int seed = 0; seed < networks(); ++seed) {
    const RandomCase c(8000 + 2 * seed, 1 + seed % 5);
    INFO(fmt::format("seed {}: {}", seed, c.describe()));
    const Graph graph = placed(c.graph(), tested_device(), DType::bf16);
    RunOptions options{.compile = c.options};
    if (seed % 3 > 0) options.compile.chaining = Chaining::at_any_cost;
    Bindings state = random_bindings(graph);
    Bindings expected_state = state;
    const std::vector<Array> expected = run_reference(graph, expected_state);
    const std::vector<Array> actual = run_split(graph, state, options);
    double worst = 0;
    for (int i = 0; i < count_of(expected); ++i) {
      check_close(actual[i], expected[i], 1e3);
      worst = std::max(worst, distance(actual[i], expected[i]));
    }
    strays += worst > 0.2 ? 1 : 0;
  }
  CHECK(strays <= networks() / 8);
}

// tests/test_gpu.py and the GPU bundle start this under mpirun.
TEST_CASE("split networks match the reference on a job's ranks" * doctest::skip()) {
  const auto world = MpiCommunicator::create();
  REQUIRE(world->size() > 1);
  for (int seed = 0; seed < networks(); ++seed)
    check_random_case(9000 + seed, world->size(), world.get());
}

TEST_SUITE_END();

}  // namespace

}  // namespace tilewise::testing
