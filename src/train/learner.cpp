#include "train/learner.hpp"

#include <cstring>

#include "train/initializers.hpp"

namespace tilewise {

Learner::Learner(Model& definition, Data& samples, Runtime& engine, Arrangement arrangement)
    : model(definition), data(samples), runtime(engine), arrangement_(std::move(arrangement)) {
  model.place(arrangement_.placement);
}

void Learner::initialize_weights() {
  for (const Declaration& variable : declare_weights(model, arrangement_)) {
    const Weights& weights = model.weights().all().at(variable.name);
    in_context(weights.place, [&] { runtime.variables.declare(variable); });
    runtime.variables.fill(
        variable.name, initial_values(weights, trainer_stream(model.experiment().root.trainer())));
  }
}

void Learner::prepare(const std::vector<GraphRequest>& workload) {
  for (const auto& [request, runs] : graphs_of(workload, arrangement_.micro_batch)) plan(request);
}

Plan& Learner::plan(const GraphRequest& request) {
  if (const auto known = plans_.find(request); known != plans_.end()) return known->second;
  return plans_.try_emplace(request, runtime, model.build(request), arrangement_.options)
      .first->second;
}

const Plan& Learner::run_part(const Part& part, Mode mode, Interval places) {
  const auto feed = [&](const std::string& name, const Shape& shape, const Layout& box,
                        std::byte* target) {
    if (name == step_input || name == first_sample_input) {
      const auto count = static_cast<double>(name == step_input ? step : part.samples.begin);
      std::memcpy(target, &count, sizeof count);
    } else {
      data.samplers.at(mode).read(name, places.begin + part.samples.begin, shape, box, target);
    }
  };
  Plan& chosen = plan(part.request);
  chosen.run(std::cref(feed));
  return chosen;
}

std::vector<Array> Learner::outputs_of(const Names& layers, Mode mode, Interval places) {
  const int first = 1 + count_of(model.metrics());
  std::vector<Array> outputs;
  for (const Part& part : parts_of({Purpose::evaluate, mode == Mode::train, places.size(), layers},
                                   arrangement_.micro_batch)) {
    const Plan& chosen = run_part(part, mode, places);
    outputs.resize(chosen.program().outputs.size() - first);
    for (int i = 0; i < count_of(outputs); ++i) {
      const Array some = chosen.output(first + i);
      outputs[i] = {joined({part.samples.end}, drop_front(some.shape)),
                    joined(std::move(outputs[i].values), some.values)};
    }
  }
  return outputs;
}

std::vector<Array> Learner::run(Purpose purpose, Mode mode, Interval places) {
  std::vector<Array> outputs;
  for (const Part& part :
       parts_of({purpose, mode == Mode::train, places.size()}, arrangement_.micro_batch)) {
    const Plan& chosen = run_part(part, mode, places);
    // Each part's outputs are means over its own samples. Those of an update come after them.
    const double share =
        static_cast<double>(part.samples.size()) / static_cast<double>(places.size());
    for (int i = 0; i < count_of(chosen.program().outputs); ++i) {
      Array output = chosen.output(i);
      if (part.samples.begin > 0) {
        for (Index j = 0; j < std::ssize(output.values); ++j)
          outputs[i].values[j] += share * output.values[j];
        continue;
      }
      for (double& value : output.values) value *= part.samples.empty() ? 1 : share;
      outputs.push_back(std::move(output));
    }
  }
  return outputs;
}

}  // namespace tilewise
