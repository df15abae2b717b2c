#include "train/mixup.hpp"

#include <numeric>
#include <random>
#include "base/text.hpp"
#include "io/sampler.hpp"

namespace tilewise {

std::optional<Mixup> Mixup::of(const Model& model) {
  std::optional<Mixup> found;
  for_each_callback(model.experiment(), [&](const proto::Callback& spec) {
    if (!spec.has_mixup()) return;
    if (found) reject("there is another before it. Keep one.");
    const double alpha = spec.mixup().alpha();
    if (!(alpha > 0 && std::isfinite(alpha)))
      reject("alpha is {}. Use a positive number, such as 0.2.", alpha);
    for (const std::string& name : words(spec.mixup().layers())) {
      if (!model.wiring().layers[model.wiring().find(name)].spec->has_input())
        reject("it blends the data, but '{}' is not an input layer. Name those only.", name);
    }
    found = Mixup(alpha, trainer_stream(model.experiment()).named("mixup"));
  });
  return found;
}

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
