#include "cli/predictor.hpp"

namespace tilewise {
namespace {

std::vector<GraphRequest> workload_of(const Data& data) {
  const auto request = [&](Index index) {
    return GraphRequest{.batch = data.batch(Mode::test, 0, index).places.size()};
  };
  return {request(0), request(data.batches(Mode::test) - 1)};
}

}  // namespace

Predictor::Predictor(const Invocation& call, Model model, const Devices& devices, int threads,
                     Data data)
    : data_(std::move(data)),
      workload_(workload_of(data_)),
      model_(std::move(model)),
      runtime_(devices.backends(), call.communicator, devices.gpu()),
      learner_(model_, data_, runtime_,
               call.agree_on_arrangement(model_, devices, workload_, data_, threads),
               call.io_threads(model_, threads)) {
  runtime_.poison = call.options.poison;
  learner_.prepare(workload_);
}

bool Predictor::take(Data& data) {
  if (data.fields != data_.fields || workload_of(data) != workload_) return false;
  data_ = std::move(data);
  return true;
}

void Predictor::run(const std::function<void(const Volume&, const Box&)>& take_tile) {
  const Index batches = data_.batches(Mode::test);
  for (Index index = 0; index < batches; ++index) {
    const auto next =
        index + 1 < batches ? std::optional(data_.batch(Mode::test, 0, index + 1)) : std::nullopt;
    learner_.predict(data_.batch(Mode::test, 0, index), next, take_tile);
  }
  learner_.forget_samples();
  data_.samplers.clear();
}

}  // namespace tilewise
