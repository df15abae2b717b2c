#include "train/learner.hpp"

#include <cstring>

#include "train/initializers.hpp"

namespace tilewise {

Learner::Learner(Model& definition, Data& samples, Runtime& engine)
    : model(definition),
      data(samples),
      runtime(engine),
      batch_size_(definition.experiment().root.trainer().mini_batch_size()) {}

void Learner::initialize_weights() {
  std::vector<double> chunk(Index{1} << 14);
  for (const auto& [name, weights] : model.weights().all()) {
    const InitialValues source =
        initial_values(weights, trainer_stream(model.experiment().root.trainer()));
    in_context(weights.place, [&] { runtime.variables.declare({name, weights.type}); });
    for (Index first = 0; first < weights.size(); first += std::ssize(chunk)) {
      const std::span values =
          std::span(chunk).first(std::min(std::ssize(chunk), weights.size() - first));
      source(first, values);
      runtime.variables.write(name, values, first);
    }
  }
}

Interval Learner::batch(Mode mode, Index index) const {
  const Index size = data.samplers.at(mode).size();
  const Index first = index * batch_size_;
  return {first, first + std::min(batch_size_, size - first)};
}

Index Learner::batches(Mode mode) const {
  return data.samplers.contains(mode) ? 1 + (data.samplers.at(mode).size() - 1) / batch_size_ : 0;
}

Plan& Learner::plan(Purpose purpose, Mode mode, Index batch_size) {
  const GraphRequest request{purpose, mode == Mode::train, batch_size};
  if (const auto known = plans_.find(request); known != plans_.end()) return known->second;
  return plans_.try_emplace(request, runtime, model.build(request)).first->second;
}

const Plan& Learner::run(Purpose purpose, Mode mode, Interval places) {
  const Sampler& sampler = data.samplers.at(mode);
  const auto feed = [&](const std::string& name, const Shape& shape, const Layout& box,
                        std::byte* target) {
    if (name == step_input) {
      const auto count = static_cast<double>(step);
      std::memcpy(target, &count, sizeof count);
    } else {
      sampler.read(name, places.begin, shape, box, target);
    }
  };
  Plan& chosen = plan(purpose, mode, places.size());
  chosen.run(std::cref(feed));
  return chosen;
}

}  // namespace tilewise
