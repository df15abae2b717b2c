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

Learner::Turn Learner::turn_of(const Part& part, Mode mode, Interval places) {
  return {&plan(part.request), mode, places.begin, part.samples.begin, step};
}

void Learner::feed(const Turn& turn, const std::string& name, const Shape& shape, const Layout& box,
                   std::byte* target) {
  if (name == step_input || name == first_sample_input) {
    const auto count = static_cast<double>(name == step_input ? turn.step : turn.first_sample);
    std::memcpy(target, &count, sizeof count);
  } else {
    // One thread cannot keep up with a GPU.
    data.samplers.at(turn.mode).read(name, turn.place + turn.first_sample, shape, box, target,
                                     runtime.gpu != nullptr);
  }
}

const Plan& Learner::run_turn(const Turn& turn) {
  const auto feeder = std::bind_front(&Learner::feed, this, turn);
  turn.plan->run(std::cref(feeder), std::exchange(ahead_, {}) == turn ? ticket_ : 0);
  return *turn.plan;
}

void Learner::read_ahead(const Turn& turn) {
  const auto feeder = std::bind_front(&Learner::feed, this, turn);
  ticket_ = turn.plan->read_ahead(std::cref(feeder));
  ahead_ = turn;
}

std::vector<Array> Learner::outputs_of(const Names& layers, Mode mode, Interval places) {
  const int first = 1 + count_of(model.metrics());
  std::vector<Array> outputs;
  for (const Part& part : parts_of({Purpose::evaluate, mode == Mode::train, places.size(), layers},
                                   arrangement_.micro_batch)) {
    const Plan& chosen = run_turn(turn_of(part, mode, places));
    outputs.resize(chosen.program().outputs.size() - first);
    for (int i = 0; i < count_of(outputs); ++i) {
      const Array some = chosen.output(first + i);
      outputs[i] = {joined({part.samples.end}, drop_front(some.shape)),
                    joined(std::move(outputs[i].values), some.values)};
    }
  }
  return outputs;
}

std::vector<Array> Learner::run(Purpose purpose, Mode mode, Interval places, Interval next) {
  const auto parts_for = [&](Interval some) {
    return parts_of({purpose, mode == Mode::train, some.size()}, arrangement_.micro_batch);
  };
  const std::vector<Part> parts = parts_for(places);
  std::vector<Array> outputs;
  for (int number = 0; number < count_of(parts); ++number) {
    const Part& part = parts[number];
    const Plan& chosen = run_turn(turn_of(part, mode, places));
    if (runtime.gpu != nullptr && number + 1 < count_of(parts)) {
      read_ahead(turn_of(parts[number + 1], mode, places));
    } else if (runtime.gpu != nullptr && !next.empty()) {
      Turn following = turn_of(parts_for(next)[0], mode, next);
      following.step += purpose == Purpose::train ? 1 : 0;
      read_ahead(following);
    }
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
