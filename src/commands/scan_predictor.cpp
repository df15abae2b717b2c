#include "commands/scan_predictor.hpp"

#include <numeric>

#include "commands/overrides.hpp"
#include "engine/host.hpp"
#include "train/variable_io.hpp"

namespace tilewise {
namespace {

Checkpoint checkpoint_to_apply(const Invocation& call, const std::string& path) {
  auto checkpoint =
      Checkpoint::find(call.communicator, path, Checkpoint::Damaged::leave, call.notices);
  if (!checkpoint)
    reject(
        "there is no checkpoint in '{}'. Name the --checkpoint_dir of a run, or one of its steps.",
        path);
  return std::move(*checkpoint);
}

}  // namespace

ScanPredictor::ScanPredictor(const Invocation& call, const std::string& path,
                             const Placement& placement, std::optional<Index> memory_limit)
    : options_(call.options),
      call_{options_,   call.communicator, call.console, call.notices, call.neighbours,
            call.place, call.population,   call.outputs, engine_},
      checkpoint_(checkpoint_to_apply(call, path)) {
  options_.memory_limit = memory_limit;
  load_experiment(checkpoint_, experiment_);
  experiment_.root.mutable_data_reader()->clear_reader();
  *experiment_.root.mutable_data_reader()->add_reader() = training_reader(checkpoint_);
  apply_overrides(options_, experiment_);
  if (placement.subgrids == 0) {
    for (proto::Layer& layer : *experiment_.root.mutable_model()->mutable_layer())
      layer.clear_grid_tag();
  }
  if (batch_size() < 1) reject("--mini_batch_size is {}. Use 1 or more.", batch_size());
  const PredictOptions& predict = options_.predict;
  trained_ =
      std::make_unique<TrainedModel>(checkpoint_, experiment_, placement, predict.layer,
                                     predict.picks_classes && !predict.blends(), call.notices);
  const Target& target = trained_->target;
  if (predict.picks_classes && trained_->model.facts(target.layer).outputs[0].shape[0] == 1)
    reject(
        "--classes picks the greatest channel, but layer '{}' has one. Leave the flag out, and "
        "apply a threshold.",
        target.layer);
}

std::string ScanPredictor::start() {
  const int threads = set_up_threads(call_.neighbours, call_.place, options_.threads,
                                     trained_->model.uses(Device::gpu));
  call_.open_engine(trained_->model, threads);
  return fmt::format("Tilewise {}  Checkpoint: {}  Ranks: {}  Threads per rank: {}{}",
                     TILEWISE_VERSION, checkpoint_.path(), call_.communicator.size(), threads,
                     call_.device_summary());
}

Predictor& ScanPredictor::prepare(const std::shared_ptr<const Dataset>& dataset, Index batch_size) {
  const Shape& shape = dataset->fields.at("samples").shape;
  Data data{.fields = {{"samples", shape}}, .batch_size = batch_size};
  std::vector<Index> samples(dataset->size);
  std::iota(samples.begin(), samples.end(), 0);
  data.samplers.emplace(Mode::test, Sampler(dataset, samples, std::nullopt, true));
  if (predictor_ && predictor_->take(data)) return *predictor_;
  Model model(experiment_, trained_->fields_for(shape), trained_->placement, call_.notices,
              trained_->target);
  Predictor& predictor = predictor_.emplace(call_, std::move(model), std::move(data));
  for (const auto& [name, weights] : trained_->model.weights().all())
    load_variable(predictor.runner().runtime.variables, name, checkpoint_.open(name));
  return predictor;
}

}  // namespace tilewise
