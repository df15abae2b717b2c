#include <cmath>
#include <numeric>
#include "lbann/callbacks/callbacks.hpp"
#include "lbann/callbacks/pictures.hpp"
#include "lbann/model/roles.hpp"

namespace tilewise {

namespace {

MiniBatch first_sample_of(const Pass& pass) { return {pass.mode, pass.epoch, {0, 1}}; }

std::string summary_folder(const Model& model) {
  const std::string& folder = model.experiment().root.model().summarizer().dir();
  if (folder.empty()) reject("it has no folder. Add summarizer {{ dir: \"...\" }} to the model.");
  return folder;
}

/// Writes scalars for TensorBoard, and a picture of some layers after each pass.
class TensorBoardLogger final : public Callback {
 public:
  /// A `weights_interval` of 0 leaves the weights out.
  TensorBoardLogger(std::string folder, Index interval, Index weights_interval, Names layers)
      : folder_(std::move(folder)),
        interval_(interval),
        weights_interval_(weights_interval),
        layers_(std::move(layers)) {}

  void on_train_begin(Run& run) override {
    if (run.is_writer()) run.board(folder_);
  }

  void on_step_end(Run& run, const Pass& /*pass*/, const std::vector<Array>& outputs) override {
    const Index step = run.runner.state.step + 1;
    if (step % interval_ == 0) {
      add(run, "step/objective", step, outputs[0].values[0]);
      add(run, "step/seconds", step, run.history.steps.back().seconds);
    }
    if (weights_interval_ == 0 || step % weights_interval_ != 0) return;
    for (const Weights* weights : model_of(run.runner).weights().trained()) {
      const std::vector<double> values = run.runner.runtime.read(weights->name()).values;
      const auto [low, high] = std::ranges::minmax(values);
      const double mean =
          std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
      const double norm =
          std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
      for (const auto& [what, value] :
           {std::pair("min", low), {"max", high}, {"mean", mean}, {"norm", norm}})
        add(run, fmt::format("weights/{}/{}", weights->name(), what), step, value);
    }
  }

  void on_pass_end(Run& run, const Pass& pass) override {
    const auto tag = [&](const std::string& name) {
      return fmt::format("{}/{}", name_of(pass.mode), name);
    };
    add(run, tag("objective"), pass.step, pass.objective());
    for (int i = 0; const Metric& metric : run.runner.model.metrics())
      add(run, tag(metric.name), pass.step, pass.metric(i++));
    if (layers_.empty()) return;
    const auto pictures = pictures_of(run.runner, layers_, first_sample_of(pass));
    for (int i = 0; run.is_writer() && i < count_of(layers_); ++i)
      run.board(folder_).add(tag(layers_[i]), pass.step, pictures[i][0]);
  }

 private:
  void add(Run& run, const std::string& tag, Index step, double value) const {
    if (run.is_writer()) run.board(folder_).add(tag, step, value);
  }

  std::string folder_;
  Index interval_;
  Index weights_interval_;
  Names layers_;
};

/// Writes pictures of some validation samples for TensorBoard.
class SummarizeImages final : public Callback {
  using Config = proto::Callback::CallbackSummarizeImages;
  using ByAccuracy = Config::SelectionStrategy::CategoricalAccuracyStrategy;

 public:
  SummarizeImages(const Config& config, const CallbackSetup& setup)
      : folder_(summary_folder(setup.model)),
        layer_(config.image_source_layer_name()),
        interval_(checked_interval(static_cast<Index>(config.epoch_interval()), "epoch_interval")),
        strategy_(config.selection_strategy()) {
    require_picture(setup.model, layer_);
    if (!choice_of(strategy_))
      reject("it has no selection_strategy. Add categorical_accuracy or track_sample_ids.");
    if (strategy_.has_categorical_accuracy())
      setup.model.wiring().find(strategy_.categorical_accuracy().accuracy_layer_name());
    note_idle_fields(strategy_.track_sample_ids(), {"input_layer_name"}, setup.notices);
    limit_ = or_default(strategy_.categorical_accuracy().num_images_per_epoch() +
                            strategy_.track_sample_ids().num_tracked_images(),
                        10);
    if (setup.data.batches(Mode::validation) == 0 && setup.model.algorithm().limits.allow_a_step())
      reject("it shows validation samples, but there is no validation data. Add some.");
  }

  void on_train_begin(Run& run) override {
    if (run.is_writer()) run.board(folder_);
  }
  void on_pass_begin(Run& /*run*/, const Pass& /*pass*/) override { shown_ = 0; }

  void on_step_begin(Run& run, const MiniBatch& batch) override {
    if (batch.mode != Mode::validation || (batch.pass + 1) % interval_ != 0 || shown_ == limit_)
      return;
    const std::vector<Draw> draws = run.runner.data.draws(batch);
    const std::vector<bool> chosen = choose(run.runner, batch, draws);
    if (std::ranges::count(chosen, true) == 0) return;
    const std::vector<Image> pictures = pictures_of(run.runner, {layer_}, batch)[0];
    for (int i = 0; i < count_of(draws) && shown_ < limit_; ++i) {
      if (!chosen[i]) continue;
      ++shown_;
      if (run.is_writer())
        run.board(folder_).add(fmt::format("{}/sample {}", layer_, draws[i].sample),
                               run.runner.state.step, pictures[i]);
    }
  }

 private:
  std::vector<bool> choose(StepRunner& runner, const MiniBatch& batch,
                           const std::vector<Draw>& draws) const {
    std::vector<bool> chosen;
    if (strategy_.has_track_sample_ids()) {
      const Sampler& sampler = runner.data.samplers.at(batch.mode);
      const std::vector<Draw> tracked = sampler.draws(
          0, {0, static_cast<Index>(std::min<std::uint64_t>(limit_, sampler.size()))});
      for (const Draw draw : draws)
        chosen.push_back(std::ranges::count(tracked, draw.sample, &Draw::sample) > 0);
      return chosen;
    }
    const ByAccuracy& config = strategy_.categorical_accuracy();
    const Array accuracy =
        runner.probe({config.accuracy_layer_name()}, LayerProbe::outputs, batch, false)[0];
    for (std::size_t i = 0; i < accuracy.values.size(); i += accuracy.values.size() / draws.size())
      chosen.push_back(config.match_type() == ByAccuracy::ALL ||
                       (accuracy.values[i] != 0) == (config.match_type() == ByAccuracy::MATCH));
    return chosen;
  }

  std::string folder_;
  std::string layer_;
  Index interval_;
  Config::SelectionStrategy strategy_;
  std::uint64_t limit_;
  std::uint64_t shown_ = 0;
};

class SaveImages final : public Callback {
 public:
  SaveImages(const proto::Callback::CallbackSaveImages& config, const Model& model)
      : layers_(known_layers(config.layers(), model)),
        prefix_(personal_path(config.image_prefix(), model)),
        format_(or_default(config.image_format(), "jpg")),
        encode_(parse_choice<Encoder>(format_, "image_format",
                                      {{"jpg", as_jpeg}, {"jpeg", as_jpeg}, {"png", as_png}})) {
    if (layers_.empty()) reject("it has no layers. Name some, between spaces.");
    for (const std::string& layer : layers_) require_picture(model, layer);
  }

  void on_train_begin(Run& run) override { prepare_path(run, prefix_ + "epoch"); }

  void on_pass_end(Run& run, const Pass& pass) override {
    if (pass.mode == Mode::validation) return;
    const auto pictures = pictures_of(run.runner, layers_, first_sample_of(pass));
    const std::string moment =
        pass.mode == Mode::train ? fmt::format("epoch{}", pass.epoch + 1) : "test";
    for (int i = 0; run.is_writer() && i < count_of(layers_); ++i)
      run.outputs.write(fmt::format("{}{}-{}.{}", prefix_, moment, layers_[i], format_),
                        encode_(pictures[i][0]));
  }

 private:
  using Encoder = std::string (*)(const Image&);

  Names layers_;
  std::string prefix_;
  std::string format_;
  Encoder encode_;
};

}  // namespace

std::unique_ptr<Callback> make_board(const std::string& folder, const CallbackSetup& setup) {
  if (folder.empty()) reject("--tensorboard is empty. Name a folder.");
  const Model& model = setup.model;
  const std::optional<int> prediction = prediction_layer(model.experiment(), model.wiring());
  Names layers;
  for (const int number : model.wiring().order) {
    const WiredLayer& layer = model.wiring().layers[number];
    if ((layer.spec->has_input() || number == prediction) && is_picture(model, layer.name))
      layers.push_back(layer.name);
  }
  return std::make_unique<TensorBoardLogger>(folder, 1, 0, layers);
}

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackSummary& config,
                                        const CallbackSetup& setup) {
  const Index weights_interval =
      config.mat_interval() == 0 ? 0 : checked_interval(config.mat_interval(), "mat_interval");
  return std::make_unique<TensorBoardLogger>(
      summary_folder(setup.model), checked_interval(config.batch_interval(), "batch_interval"),
      weights_interval, Names());
}

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackSummarizeImages& config,
                                        const CallbackSetup& setup) {
  return std::make_unique<SummarizeImages>(config, setup);
}

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackSaveImages& config,
                                        const CallbackSetup& setup) {
  return std::make_unique<SaveImages>(config, setup.model);
}

}  // namespace tilewise
