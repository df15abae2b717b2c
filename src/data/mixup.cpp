#include "data/mixup.hpp"

#include <numeric>
#include <random>
#include "data/sampler.hpp"

namespace tilewise {

std::vector<Mixup::Blend> Mixup::blends(Index step, Index samples) const {
  std::vector<Index> partners(samples);
  std::iota(partners.begin(), partners.end(), 0);
  shuffle(partners, stream_, step);
  std::mt19937_64 engine(stream_.bits(step, -1));
  std::gamma_distribution<double> gamma(alpha_);
  std::vector<Blend> all;
  for (const Index partner : partners) {
    // One of two such numbers, over their sum, has a beta distribution.
    const double one = gamma(engine);
    const double other = gamma(engine);
    all.push_back({partner, one + other > 0 ? std::max(one, other) / (one + other) : 1});
  }
  return all;
}

}  // namespace tilewise
