#include "api/prediction.hpp"

#include "api/arrays.hpp"
#include "api/pulse.hpp"
#include "backend/cpu/threads.hpp"
#include "cli/host.hpp"

namespace tilewise {
namespace {

/// Ranks' tiles are either the same or apart. All ranks call this together.
bool has_first_copy(Communicator& ranks, const Box& box, const Shape& whole) {
  std::vector<double> corners(ranks.size(), 0);
  const double own = corners[ranks.rank()] =
      volume(box) == 0 ? 0 : 1 + static_cast<double>(dot(corner_of(box), row_major_strides(whole)));
  ranks.combine_all(corners, Reduction::sum);
  return own > 0 && std::ranges::find(corners, own) == corners.begin() + ranks.rank();
}

}  // namespace

Prediction::Prediction(const Request& request, std::string layer, World& world)
    : text_(request.experiment),
      flags_(request.flags),
      layer_(std::move(layer)),
      setting_("predict", request, world) {
  setting_.options.job.given.clear();
}

bool Prediction::is_for(const Request& request, const std::string& layer) const {
  return text_ == request.experiment && flags_ == request.flags && layer_ == layer &&
         setting_.options.files.empty();
}

int Prediction::take_threads() const {
  const Invocation& call = setting_.call;
  return set_up_threads(call.neighbours, call.place, call.options.threads,
                        model_->uses(Device::gpu));
}

void Prediction::compile(Data data, const Store& store) {
  const Invocation& call = setting_.call;
  predictor_.reset();
  devices_.reset();
  model_ = std::make_unique<Model>(setting_.experiment, data.fields, setting_.placement,
                                   call.notices, Target{layer_});
  const int threads = take_threads();
  devices_ = std::make_unique<Devices>(call.options, *model_, threads, call.notices);
  devices_->open(call.communicator, call.place);
  data.held_bytes += store.bytes();
  predictor_ = std::make_unique<Predictor>(call, *model_, *devices_, threads, std::move(data));
  Learner& learner = predictor_->learner();
  learner.initialize_weights();
  store.give_to(learner);
}

Tensor Prediction::run(const Request& request, const Store& store) {
  const Invocation& call = setting_.call;
  setting_.listen(request.listener);
  Data data = setting_.open_data(request);
  if (!data.samplers.contains(Mode::test)) reject("no reader has the role \"test\". Add one.");
  const Index samples = data.samplers.at(Mode::test).size();
  if (predictor_ && predictor_->take(data)) {
    use_cpu_threads(take_threads());
  } else {
    compile(std::move(data), store);
  }
  call.print_notices();
  setting_.listen({});

  const Type& output = model_->facts(layer_).outputs[0];
  const Shape shape = joined({samples}, output.shape);
  Mosaic mosaic(output.dtype, shape);
  Pulse pulse(request.listener);
  predictor_->run([&](const Volume& tile, const Box& box) {
    if (has_first_copy(call.communicator, box, shape)) mosaic.put(tile, box);
    pulse.beat();
  });
  return std::move(mosaic).finish(call.communicator);
}

}  // namespace tilewise
