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

/// Gives each output that has axes of space those of its scan's file.
void turn_back(Tensor& outputs, const Sampler& sampler) {
  const Dataset& dataset = *sampler.dataset();
  const Shape turned = drop_front(outputs.shape);
  if (!dataset.reorientation || turned.size() != dataset.fields.at("samples").shape.size()) return;
  const Index bytes = entries(turned) * size_of(outputs.dtype);
  for (Index place = 0; const Draw draw : sampler.draws(0, {0, sampler.size()})) {
    const Reorientation back = dataset.reorientation(draw.sample).inverse();
    const Shape shape = back.apply(turned);
    if (place == 0) outputs.shape = joined({sampler.size()}, shape);
    if (shape != drop_front(outputs.shape))
      reject(
          "in the orientations of their files, the predictions have the shapes {} and {}, which do "
          "not fit one array. Predict them apart.",
          format_shape(drop_front(outputs.shape)), format_shape(shape));
    std::byte* const first = outputs.bytes.data() + bytes * place++;
    if (back.is_identity()) continue;
    const std::vector<std::byte> copy(first, first + bytes);
    with_type(outputs.dtype, [&]<class T>() {
      back.apply(volume_in_memory("", turned, encoding_of(outputs.dtype), {nullptr, copy}))
          .read(whole_box(shape), Landing{reinterpret_cast<T*>(first), row_major_strides(shape)});
    });
  }
}

}  // namespace

Prediction::Prediction(const Request& request, std::string layer, World& world)
    : text_(request.experiment),
      flags_(request.flags),
      layer_(std::move(layer)),
      setting_("predict", request, world) {
  setting_.options.job.data.given.clear();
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
  store.require_weights_of(*model_);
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
  setting_.options.job.data.orientation = store.reader.volumes().orientation();
  Data data = setting_.open_data(request);
  if (!data.samplers.contains(Mode::test)) reject("no reader has the role \"test\". Add one.");
  const Sampler sampler = data.samplers.at(Mode::test);
  const Index samples = sampler.size();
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
  Tensor outputs = std::move(mosaic).finish(call.communicator);
  turn_back(outputs, sampler);
  return outputs;
}

}  // namespace tilewise
