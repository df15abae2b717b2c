#include "comm/in_process.hpp"

#include <doctest/doctest.h>

namespace tilewise {
namespace {

TEST_CASE("a job gives the lowest rank's own error, and runs again after it") {
  InProcessJob job(3);
  const auto sum = [&](int rank) {
    return job.communicator(rank)->combine_all(rank, Reduction::sum);
  };
  CHECK_THROWS_WITH(job.run([&](int rank) {
    if (rank > 0) throw std::runtime_error(std::to_string(rank));
    sum(rank);
  }),
                    "1");
  std::array<double, 3> sums{};
  job.run([&](int rank) { sums[rank] = sum(rank); });
  CHECK(sums == std::array<double, 3>{3, 3, 3});
}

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
