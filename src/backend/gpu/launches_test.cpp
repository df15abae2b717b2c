#include <set>

#include <doctest/doctest.h>

#include "backend/gpu/text.hpp"
#include "geometry/resampling.hpp"
#include "ops/parameter.hpp"
#include "ops/softmax.hpp"
#include "support/harness.hpp"
#include "support/network.hpp"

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
