#include "runtime/paging.hpp"

#include <doctest/doctest.h>

#include <map>
#include <random>

namespace tilewise {
namespace {

/// Each step writes one buffer, and reads up to two that were written before.
PagedSteps random_steps(int seed) {
  std::mt19937 random(seed);
  PagedSteps steps;
  for (int step = 0; step < 200; ++step) {
    const int known = count_of(steps.buffer_bytes);
    const bool is_new = known == 0 || random() % 3 > 0;
    if (is_new) steps.buffer_bytes.push_back(static_cast<Index>(1 + random() % 3000));
    for (auto reads = known > 0 ? random() % 3 : 0; reads > 0; --reads)
      steps.uses.push_back({static_cast<int>(random() % known), false});
    steps.uses.push_back({is_new ? known : static_cast<int>(random() % known), true});
    steps.end_step();
  }
  return steps;
}

TEST_CASE("every step finds its buffers as they were last written") {
  for (const Index room : {10'000, 13'000, 40'000, 1'000'000}) {
    for (int round = 0; round < 20; ++round) {
      PagedSteps steps = random_steps(round);
      const Paging paging = plan_paging(steps, room).value_or(Paging());
      REQUIRE(paging.memory_bytes > 0);
      CHECK(paging.memory_bytes <= room);
      CHECK((paging.moved_bytes == 0) == (room == 1'000'000));
      const ScratchFile file(paging.scratch_bytes);
      std::vector<std::byte> memory(paging.memory_bytes);
      std::map<int, std::byte> contents;
      for (Index step = 0; step < steps.size(); ++step) {
        page_for(step, paging, file, memory.data());
        for (const BufferUse& use : steps.uses_of(step)) {
          const std::span bytes(&memory[use.offset], steps.buffer_bytes[use.buffer]);
          if (contents.contains(use.buffer))
            REQUIRE(std::ranges::count(bytes, contents[use.buffer]) == std::ssize(bytes));
          if (use.writes) std::ranges::fill(bytes, contents[use.buffer] = std::byte(step + 1));
        }
      }
    }
  }
}

TEST_CASE("a step that exceeds the room has no paging") {
  PagedSteps steps = random_steps(0);
  CHECK_FALSE(plan_paging(steps, 3000));
}

}  // namespace
}  // namespace tilewise
