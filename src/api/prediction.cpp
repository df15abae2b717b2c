#include "api/prediction.hpp"

#include "api/arrays.hpp"
#include "api/poll_timer.hpp"
#include "engine/host.hpp"

namespace tilewise {
namespace {

/// Ranks' tiles are either the same or disjoint. All ranks call this together.
bool has_first_copy(Communicator& ranks, const Box& box, const Shape& whole) {
  std::vector<double> corners(ranks.size(), 0);
  const double own = corners[ranks.rank()] =
      volume(box) == 0 ? 0 : 1 + static_cast<double>(dot(corner_of(box), row_major_strides(whole)));
  ranks.combine_all(corners, Reduction::sum);
  return own > 0 && std::ranges::find(corners, own) == corners.begin() + ranks.rank();
}

/// Gives each output that has spatial axes the orientation of its scan's file.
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

Prediction::Prediction(const Request& request, std::string layer, World& world,
                       std::unique_ptr<Engine>& engine)
    : text_(request.experiment),
      flags_(request.flags),
      layer_(std::move(layer)),
      context_("predict", request, world, engine) {
  context_.options.job.data.given.clear();
}

bool Prediction::is_for(const Request& request, const std::string& layer) const {
  return text_ == request.experiment && flags_ == request.flags && layer_ == layer &&
         context_.options.files.empty();
}

int Prediction::take_threads() const {
  const Invocation& call = context_.call;
  return set_up_threads(call.neighbours, call.place, call.options.threads,
                        model_->uses(Device::gpu));
}

void Prediction::compile(Data data, HostVariables& store) {
  const Invocation& call = context_.call;
  predictor_.reset();
  model_ = std::make_unique<Model>(context_.experiment, data.fields, context_.placement,
                                   call.notices, Target{layer_});
  store.require_weights_of(*model_);
  call.open_engine(*model_, take_threads());
  data.held_bytes += store.bytes();
  predictor_ = std::make_unique<Predictor>(call, *model_, std::move(data), store.shards());
  StepRunner& runner = predictor_->runner();
  runner.initialize_weights();
  store.give_to(runner);
}

Tensor Prediction::run(const Request& request, HostVariables& store) {
  const Invocation& call = context_.call;
  context_.listen(request.listener);
  context_.options.job.data.orientation = store.reader.volumes().orientation();
  Data data = context_.open_data(request);
  if (!data.samplers.contains(Mode::test)) reject("no reader has the role \"test\". Add one.");
  const Sampler sampler = data.samplers.at(Mode::test);
  const Index samples = sampler.size();
  if (predictor_ && predictor_->take(data)) {
    use_threads(take_threads());
  } else {
    compile(std::move(data), store);
  }
  call.print_notices();
  context_.listen({});

  const Type& output = model_->facts(layer_).outputs[0];
  const Shape shape = joined({samples}, output.shape);
  TensorAssembler assembler(output.dtype, shape);
  PollTimer timer(request.listener);
  predictor_->run([&](const Volume& tile, const Box& box) {
    if (has_first_copy(call.communicator, box, shape)) assembler.put(tile, box);
    timer.beat();
  });
  Tensor outputs = std::move(assembler).finish(call.communicator);
  turn_back(outputs, sampler);
  return outputs;
}

}  // namespace tilewise
