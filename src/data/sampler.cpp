#include "data/sampler.hpp"

namespace tilewise {

void shuffle(std::vector<Index>& items, RandomStream stream, Index step) {
  for (Index i = std::ssize(items) - 1; i > 0; --i) {
    std::swap(items[i], items[stream.bits(step, i) % (i + 1)]);
  }
}

const std::vector<Index>& Sampler::order_of(Index pass) const {
  if (!shuffler_ || pass == 0) return samples_;
  auto& [known, order] = orders_[pass % 2];
  if (std::exchange(known, pass) != pass) shuffle(order = samples_, *shuffler_, pass);
  return order;
}

std::vector<Draw> Sampler::draws(Index pass, Interval places) const {
  std::vector<Draw> all;
  all.reserve(places.size());
  for (const Index sample : std::span(order_of(pass)).subspan(places.begin, places.size()))
    all.push_back({sample, pass, is_plain_});
  return all;
}

}  // namespace tilewise
