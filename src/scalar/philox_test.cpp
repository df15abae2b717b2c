#include "scalar/philox.hpp"

#include <numeric>

#include <doctest/doctest.h>

namespace tilewise {
namespace {

TEST_CASE("Philox gives the published known answers") {
  CHECK(philox({0, 0, 0, 0}, 0) == PhiloxBlock{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
  CHECK(philox({~0U, ~0U, ~0U, ~0U}, ~std::uint64_t{0}) ==
        PhiloxBlock{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd});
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
