#include "scalar/philox.hpp"

#include <numeric>

#include <doctest/doctest.h>

namespace tilewise {
namespace {

TEST_CASE("Philox gives the published known answers") {
  CHECK(std::to_array(philox({{0, 0, 0, 0}}, 0).words) ==
        std::array{0x6627e8d5U, 0xe169c58dU, 0xbc57ac4cU, 0x9b00dbd8U});
  CHECK(std::to_array(philox({{~0U, ~0U, ~0U, ~0U}}, ~0ULL).words) ==
        std::array{0x408f276dU, 0x41c83b0eU, 0xa20bc7c6U, 0x6d5451fdU});
}

TEST_CASE("random numbers have the right moments, and depend on their index alone") {
  constexpr Index count = 100'000;
  for (const Variate variate : {Variate::uniform, Variate::normal}) {
    std::vector<double> all(count);
    RandomStream{1}.fill(variate, 5, 0, count, all.data());
    const double mean = std::reduce(all.begin(), all.end()) / count;
    const double variance =
        std::inner_product(all.begin(), all.end(), all.begin(), 0.0) / count - mean * mean;
    CHECK(mean == doctest::Approx(variate == Variate::uniform ? 0.5 : 0).epsilon(0.01));
    CHECK(variance ==
          doctest::Approx(variate == Variate::uniform ? 1 / 12.0 : 1).epsilon(0.02).scale(0));

    std::vector<double> part(6);
    RandomStream{1}.fill(variate, 5, 7, 6, part.data());
    CHECK(std::equal(part.begin(), part.end(), all.begin() + 7));
    RandomStream{1}.fill(variate, 6, 7, 6, part.data());
    CHECK(part[0] != all[7]);
  }
}

}  // namespace
}  // namespace tilewise
