#include "comm/in_process.hpp"

#include <doctest/doctest.h>

namespace tilewise {
namespace {

TEST_CASE("in-process ranks combine their numbers") {
  std::vector<double> results(5);
  run_in_process(5, [&](Communicator& self) {
    const double sum = self.combine_all(self.rank(), Reduction::sum);
    results[self.rank()] = sum + 100 * self.combine_all(self.rank(), Reduction::max);
  });
  CHECK(results == std::vector<double>(5, 410));
}

TEST_CASE("a failure on one in-process rank ends them all") {
  const auto body = [](Communicator& self) {
    if (self.rank() == 2) throw std::runtime_error("the cause");
    self.combine_all(1, Reduction::sum);
  };
  CHECK_THROWS_WITH(run_in_process(3, body), "the cause");
}

}  // namespace
}  // namespace tilewise
