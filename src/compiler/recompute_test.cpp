#include "support/random_network.hpp"

namespace tilewise::testing {
namespace {

// The random networks of partition_test.cpp check the values, under budgets like these.
TEST_CASE("a small budget repeats work in most random networks, and an ample one in none") {
  int repeating = 0;
  for (int seed = 0; seed < 100; ++seed) {
    const Graph graph = RandomCase(seed, 1 + seed % 3).graph();
    const auto steps = [&](std::optional<Index> budget) {
      return program_of(graph, 0, {.budget = budget}).steps.size();
    };
    repeating += steps(200) > steps(std::nullopt) ? 1 : 0;
    CHECK(steps(Index{1} << 30) == steps(std::nullopt));
  }
  CHECK(repeating > 50);
}

TEST_CASE("a deep chain fits a third of its memory for less than a second forward pass") {
  Network net;
  std::string x = net.input({512, 16});
  for (int i = 0; i < 48; ++i)
    x = net.add({net.add({x}, "channelwise_fully_connected { output_channel_dims: 16 }")},
                "relu {}");
  const Graph graph = net.training_step(4, {});
  const auto products = [](const Program& program) {
    return std::ranges::count_if(steps_of<steps::Compute>(program), [](const Step& step) {
      return std::get<steps::Compute>(step.action).call.op->describe().starts_with("contract");
    });
  };
  const Program plain = program_of(graph);
  const Program lean = program_of(graph, 0, {.budget = plain.arena_bytes() / 3});
  CHECK(lean.arena_bytes() <= plain.arena_bytes() / 3);
  CHECK(products(lean) <= products(plain) + 48);
}

}  // namespace

}  // namespace tilewise::testing
