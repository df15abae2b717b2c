#include <thread>

#include "comm/in_process.hpp"
#include "device/toolkit.hpp"
#include "engine/engine.hpp"
#include "ops/map.hpp"
#include "ops/parameter.hpp"
#include "ops/reduce.hpp"
#include "support/harness.hpp"

namespace tilewise::testing {
namespace {

TEST_SUITE_BEGIN("device");

TEST_CASE("NCCL sums and sends on one rank, by calls and in a CUDA graph" *
          doctest::skip(tested_device() == Device::cpu)) {
  const auto driver = gpu::load_toolkit().open(0, {});
  const auto group = driver->join(driver->group_key(), 1, 0, {});
  constexpr Index bytes = 4096;
  const Memory memory = gpu::allocate(*driver, 2 * bytes);
  const std::array<gpu::Group::Letter, 2> letters = {
      {{0, {memory.get(), bytes}}, {0, {memory.get() + bytes, bytes}}}};
  const auto event = driver->event();
  std::function<void()> step = [&] {
    event->mark(gpu::Stream::compute);
    event->hold(gpu::Stream::messages);
    group->all_reduce(letters[0].bytes, DType::f32, Reduction::sum);
    group->exchange(std::span(letters).first(1), std::span(letters).last(1));
    event->mark(gpu::Stream::messages);
    event->hold(gpu::Stream::compute);
  };
  for (int run = 1; run <= 3; ++run) {
    if (run == 2) step = driver->record(step);
    const std::vector<float> sent(bytes / sizeof(float), static_cast<float>(run));
    std::vector<float> received(sent.size());
    driver->copy_now(memory.get(), reinterpret_cast<const std::byte*>(sent.data()), bytes);
    step();
    driver->copy_now(reinterpret_cast<std::byte*>(received.data()), memory.get() + bytes, bytes);
    CHECK(received == sent);
  }
}

/// The sum of an input of 8 by 6, over the ranks' samples.
struct SummingFunction {
  SummingFunction(Communicator& self, int place)
      : engine(self, {.uses_cpu = false, .uses_gpu = true}, place),
        function(engine.runtime(), graph(self.size())) {}

  static Graph graph(int ranks) {
    Graph own = graph_on_tested_device({.sample = ranks});
    own.output(sum(batch(own, "x", {8, 6}), {0, 1}));
    return own;
  }

  void check(float entry) {
    const Frame frame = function.run([=](auto&, auto&, const Layout& box, std::byte* target) {
      std::fill_n(reinterpret_cast<float*>(target), volume(box.box), entry);
    });
    CHECK(frame.output(0).values[0] == 48 * entry);
  }

  Engine engine;
  Function function;
};

TEST_CASE("any thread may use the last GPU, and free its memory" *
          doctest::skip(tested_device() == Device::cpu)) {
  const auto alone = make_single_rank();
  auto summing = std::make_unique<SummingFunction>(*alone, gpu::load_toolkit().gpus() - 1);
  for (const float entry : {1.0F, 2.0F, 3.0F}) std::jthread([&] { summing->check(entry); }).join();
  std::jthread([&] { summing.reset(); }).join();
}

TEST_CASE("ranks capture together when the arena of one has moved" *
          doctest::skip(tested_device() == Device::cpu)) {
  run_in_process(2, [](Communicator& self) {
    SummingFunction summing(self, self.rank());
    for (int run = 0; run < 7; ++run) {
      if (run == 3 && self.rank() == 1) summing.engine.runtime().arenas({0, Index{1} << 20});
      summing.check(static_cast<float>(run));
    }
  });
}

TEST_SUITE_END();

}  // namespace
}  // namespace tilewise::testing
