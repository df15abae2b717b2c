#include "engine/host.hpp"

#include <doctest/doctest.h>

namespace tilewise {
namespace {

TEST_CASE("rank threads stay within NUMA nodes where the numbers divide") {
  using Sets = std::vector<std::vector<int>>;
  const Sets nodes = {{0, 1}, {2, 3}, {4}, {5}};
  CHECK(processors_of_ranks(nodes, 4) == nodes);
  CHECK(processors_of_ranks(nodes, 2) == Sets{{0, 1, 2, 3}, {4, 5}});
  CHECK(processors_of_ranks({{0}, {1}}, 4) == Sets{{0}, {0}, {1}, {1}});
  CHECK(processors_of_ranks({{0}, {1}}, 3) == Sets(3, {0, 1}));
}

}  // namespace
}  // namespace tilewise
