#include <set>

#include <doctest/doctest.h>

#include "backend/gpu/gpu_backend.hpp"
#include "backend/gpu/text.hpp"
#include "geometry/resampling.hpp"
#include "ops/conv.hpp"
#include "ops/convert.hpp"
#include "ops/gather.hpp"
#include "ops/generate.hpp"
#include "ops/normalize.hpp"
#include "ops/parameter.hpp"
#include "ops/softmax.hpp"
#include "planner/gpu_work.hpp"
#include "support/harness.hpp"
#include "support/network.hpp"
#include "transforms/backward_pass.hpp"

namespace tilewise::testing {
namespace {

// These tests need no GPU or toolkit. backend/device_test.cpp checks the kernels' results.

TEST_CASE("an input's readers are all listed, once each, and no output has too many taps") {
  using enum Resampling::Rule;
  std::vector<Resampling> cases;
  for (const Index inputs : {1, 2, 3, 4, 5, 6, 7, 8, 11, 30, 49}) {
    for (Index outputs = 1; outputs < 40; ++outputs) {
      for (const auto rule : {linear_by_corners, cubic_by_corners, area})
        cases.push_back({rule, inputs, outputs});
      for (const auto rule :
           {nearest, nearest_exact, linear, cubic, antialiased_linear, antialiased_cubic}) {
        cases.push_back({rule, inputs, outputs});
        cases.push_back({rule, inputs, outputs, 0,
                         (static_cast<double>(outputs) + 0.9) / static_cast<double>(inputs)});
      }
      if (outputs % inputs == 0) cases.push_back({repeat, inputs, outputs});
      for (Index before = 0; before + inputs <= outputs; ++before) {
        cases.push_back({replicate, inputs, outputs, before});
        if (std::max(before, outputs - inputs - before) < inputs)
          cases.push_back({reflect, inputs, outputs, before});
      }
    }
  }
  for (const Resampling& how : cases) {
    Index faults = 0;
    for (Index input = 0; input < how.inputs; ++input) {
      std::multiset<Index> listed;
      for (Index nth = 0; nth < how.most_readers(); ++nth) listed.insert(how.reader(input, nth));
      for (Index output = 0; output < how.outputs; ++output) {
        const Resampling::Taps taps = how.taps(output);
        faults += how.weight(taps, input) != 0 && listed.count(output) != 1 ? 1 : 0;
        faults += taps.count < 1 || taps.count > how.most_taps() ? 1 : 0;
      }
    }
    CHECK_MESSAGE(faults == 0, int(how.rule), ": ", how.inputs, " to ", how.outputs, " after ",
                  how.before);
  }
}

TEST_CASE("entries move in packs only as far as they are aligned") {
  const struct {
    DType dtype;
    Index most;
    Index misalignment;
    Strides strides;
    Index expected;
  } cases[] = {{DType::f32, 4, 0, {8, 400}, 4}, {DType::f32, 8, 32, {4}, 8},
               {DType::f32, 4, 8, {8}, 2},      {DType::f32, 4, 0, {8, 67}, 1},
               {DType::bf16, 8, 0, {12}, 4},    {DType::f64, 2, 8, {}, 1}};
  for (const auto& c : cases)
    CHECK(gpu::pack_size(c.dtype, c.most, c.misalignment, c.strides) == c.expected);
}

TEST_CASE("a GPU's softmax over many rows is one launch, which stores nothing on the way") {
  Graph graph;
  graph.output(softmax(variable(graph, "x", {DType::f32, {8192, 1024}}), {1}));
  const Program program = program_of(placed(graph, Device::gpu));
  CHECK(program.steps.size() == 1);
  CHECK(program.arenas.gpu == 8192 * 1024 * 4);
}

TEST_CASE(
    "a GPU's layers read and write their large tensors few times, and keep only their input") {
  const struct {
    const char* why;
    std::function<Value(Value)> build;
    Index accesses;
    Index kept;
  } cases[] = {
      {"normalization with a ReLU",
       [](Value x) { return map("Relu", {normalize(x, population_along(x, {0, 2}, 1e-5)).y}); }, 8,
       1},
      {"dropout",
       [](Value x) {
         const Value step = input(x.graph(), "step", {DType::f64, {}});
         return x * map("Less", {random(x, {1}, Variate::uniform, step, step), 0.9});
       },
       4, 0},
      {"cross-entropy",
       [](Value x) {
         return gather(log_softmax(x, {1}), input(x.graph(), "y", {DType::i64, {4, 1, 1 << 16}}),
                       1);
       },
       5, 1},
  };
  for (const auto& c : cases) {
    INFO(std::string(c.why));
    Graph graph = placed(Graph(), Device::gpu);
    const Value x = batch(graph, "x", {4, 128, 1 << 16});
    const Index bytes = entries(x.shape()) * 4;
    graph.output(c.build(x));
    add_backward_pass(graph, {"x"});
    const Program program = program_of(graph);
    GpuWork work;
    work.add(program, *gpu::make_planning_backend({}));
    CHECK(work.bytes / bytes <= c.accesses);
    CHECK(program.frame.gpu / bytes == c.kept);
  }
}

TEST_CASE("a GPU convolves while its halos travel") {
  for (const Index samples : {1, 2}) {
    Graph graph = placed(Graph({.height = 2}), Device::gpu);
    Value x = -batch(graph, "x", {samples, 8, 64, 512});
    for (const char* name : {"first", "second", "third"})
      x = -conv(x, variable(graph, name, {DType::f32, {8, 8, 3, 3}}), Windows(2, {3, 1, 1}));
    output_with_gradients(x);
    const std::vector<Step> all = program_of(graph).steps;
    int overlapped = 0;
    for (auto step = all.begin(); step != all.end(); ++step) {
      const auto* wait = std::get_if<steps::Wait>(&step->action);
      if (wait == nullptr || !std::holds_alternative<steps::Exchange>(all[wait->start].action))
        continue;
      const bool is_halo = !step->writes.empty() && step->writes[0].layout.box[2].size() == 1;
      overlapped +=
          is_halo && std::any_of(all.begin() + wait->start, step, [](const Step& between) {
            const auto* compute = std::get_if<steps::Compute>(&between.action);
            return compute != nullptr && compute->call.op->describe().starts_with("conv");
          });
    }
    // The first layer changes its input's format. With several samples, the forward pass has no
    // dense interior.
    CHECK(overlapped >= (samples == 1 ? 4 : 2));
  }
}

TEST_CASE("a GPU updates many weights objects in a few launches, and is fed before anything else") {
  Network net;
  std::string last = net.input({16});
  for (int i = 0; i < 20; ++i)
    last = net.add({last}, "fully_connected { num_neurons: 16 has_bias: true }");
  net.add({last, net.input({16})}, "sum {}");
  const Program program = program_of(placed(net.training_step(4, {}), Device::gpu));
  const auto phase = [](const Step& step) { return step.cause.phase; };
  CHECK(std::ranges::count(program.steps, Phase::update, phase) <= 8);
  CHECK(program.feeds_gpu(program.steps[1]));
  CHECK(program.arenas.cpu == 0);
}

}  // namespace

}  // namespace tilewise::testing
