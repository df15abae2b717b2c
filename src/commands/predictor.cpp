#include "commands/predictor.hpp"

namespace tilewise {
namespace {

std::vector<GraphRequest> workload_of(const Data& data) {
  const auto request = [&](Index index) {
    return GraphRequest{.batch = data.batch(Mode::test, 0, index).places.size()};
  };
  return {request(0), request(data.batches(Mode::test) - 1)};
}

Engine& engine_with(const Invocation& call, Shards variables) {
  call.engine->runtime().poison = call.options.poison;
  call.engine->runtime().variables.offer(std::move(variables));
  return *call.engine;
}

}  // namespace

Predictor::Predictor(const Invocation& call, Model model, Data data, Shards variables)
    : data_(std::move(data)),
      workload_(workload_of(data_)),
      model_(std::move(model)),
      runner_(model_, data_, engine_with(call, std::move(variables)),
              call.agree_on_strategy(model_, workload_, data_), workload_,
              call.io_threads(model_, call.engine->options().threads)) {}

bool Predictor::take(Data& data) {
  if (data.fields != data_.fields || workload_of(data) != workload_) return false;
  data_ = std::move(data);
  return true;
}

void Predictor::run(const TileSink& take_tile) {
  const Index batches = data_.batches(Mode::test);
  for (Index index = 0; index < batches; ++index) run_batch(index, take_tile);
}

void Predictor::run_batch(Index index, const TileSink& take_tile) {
  const auto next = index + 1 < data_.batches(Mode::test)
                        ? std::optional(data_.batch(Mode::test, 0, index + 1))
                        : std::nullopt;
  runner_.predict(data_.batch(Mode::test, 0, index), next, take_tile);
  if (next) return;
  runner_.release_samples();
  data_.samplers.clear();
}

}  // namespace tilewise
