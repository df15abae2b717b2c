#include "geometry/exchange_plan.hpp"
#include "geometry/window.hpp"
#include "support/harness.hpp"

namespace tilewise::testing {
namespace {

TEST_CASE("a window reaches the inputs that its outputs read") {
  const struct {
    const char* why;
    Window window;
    Interval outputs;
    Interval inputs;
  } cases[] = {
      {"padding lies below zero", {3, 1, 1}, {0, 4}, {-1, 5}},
      {"stride 2, 7 wide", {7, 2, 3}, {2, 4}, {1, 10}},
      {"dilation", {3, 1, 0, 2}, {1, 2}, {1, 6}},
      {"the stride skips rows", {1, 3, 0}, {1, 3}, {3, 7}},
      {"no outputs", {5, 1, 2}, {3, 3}, {}},
  };
  for (const auto& c : cases) {
    INFO(std::string(c.why));
    CHECK(c.window.reach(c.outputs) == c.inputs);
  }
}

TEST_CASE("mesh axes that a sample lacks take samples") {
  const Mesh mesh{.depth = 2, .width = 3};
  CHECK(split_by_name(mesh, {4, 1, 8, 8, 8}) == Split{mesh, {0, -1, -1, 2, -1, 4}});
  CHECK(split_by_name(mesh, {4, 8}) == Split{{.sample = 2, .width = 3}, {0, -1, -1, -1, -1, 1}});
  CHECK(split_by_name(mesh, {4, 1}) == Split{{.sample = 6}, {0, -1, -1, -1, -1, -1}});
}

TEST_CASE("channel and filter ranks stand in for each other") {
  const Mesh mesh{.channel = 2, .filter = 3};
  CHECK(split_by_name(mesh, {4, 12, 8}).parts(1) == 6);
  CHECK(split_by_name(mesh, {4, 1, 8}).parts(2) == 6);
  CHECK(split_by_name(mesh, {4, 12, 8}, 2) == Split{mesh, {0, 1, 2, -1, -1, -1}});
}

TEST_CASE("mesh axes do not push each other out") {
  CHECK(split_by_name({.filter = 2, .depth = 4}, {1, 1, 8, 8, 8}).axes ==
        PerMeshAxis{0, -1, 3, 2, -1, -1});
  CHECK(split_by_name({.channel = 2, .depth = 3}, {1, 12, 8, 8}).parts(1) == 6);
}

TEST_CASE("even pieces do not overflow at the limits") {
  const Pieces pieces(max_entries, 1 << 20);
  CHECK(pieces[(1 << 20) - 1] == Interval{max_entries - (1 << 28), max_entries});
  CHECK(pieces.overlapping({max_entries - (1 << 28) - 1, max_entries}) ==
        std::vector{(1 << 20) - 2, (1 << 20) - 1});
}

TEST_CASE("an exchange delivers each needed entry once, and every send has its receive") {
  for (int seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const int ranks = dice.pick<int>({2, 3, 4, 6, 8});
    const Shape shape = dice.shape(4, 5);
    const auto random_distribution = [&] {
      const auto members = static_cast<int>(dice.flip() ? ranks : dice.between(1, ranks));
      Mesh mesh = dice.mesh(members);
      mesh.first = static_cast<int>(dice.between(0, ranks - members));
      Split split = dice.flip() ? split_by_name(mesh, shape) : shard(mesh, shape);
      split.axes[dice.between(0, mesh_rank - 1)] = Split::uncut;
      return Distribution::even(shape, split);
    };
    const Distribution from = random_distribution();
    const Distribution to = random_distribution();
    Index balance = 0;
    for (int rank = 0; rank < ranks; ++rank) {
      const auto [sends, receives] = plan_exchange(from, to, rank);
      Index received = 0;
      for (const auto& [peer, box] : receives) {
        CHECK(contains(from.box(peer), box));
        received += volume(box);
        balance += peer == rank ? 0 : 1;
      }
      CHECK(received == volume(to.box(rank)));
      for (const auto& [peer, box] : sends) {
        const std::vector<Transfer> theirs = plan_exchange(from, to, peer).receives;
        const auto match = std::ranges::find(theirs, rank, &Transfer::peer);
        REQUIRE(match != theirs.end());
        CHECK(match->box == box);
        --balance;
      }
    }
    CHECK(balance == 0);
  }
}

TEST_CASE("a reshape is a view only where its groups lie together") {
  const AxisOrder channels_last = channels_last_order(4);
  CHECK(reshaped_order({2, 3, 4, 5}, channels_last, {2, 3, 20}) == AxisOrder{0, 2, 1});
  CHECK(reshaped_order({2, 3, 4, 5}, channels_last, {2, 60}) == std::nullopt);
  CHECK(reshaped_order({2, 1, 4, 5}, channels_last, {2, 20}) == AxisOrder{0, 1});
}

}  // namespace
}  // namespace tilewise::testing
