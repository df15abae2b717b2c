#include "train/callback.hpp"
#include "base/text.hpp"

namespace tilewise {
namespace {

std::unique_ptr<Callback> make_one(const proto::Callback& spec, const CallbackSetup& setup) {
  using Kind = proto::Callback;
  switch (spec.callback_type_case()) {
    case Kind::kPrint: return make_callback(spec.print(), setup);
    case Kind::kTimer: return make_callback(spec.timer(), setup);
    case Kind::kPrintModelDescription: return make_callback(spec.print_model_description(), setup);
    case Kind::kCheckMetric: return make_callback(spec.check_metric(), setup);
    case Kind::kCheckGradients: return make_callback(spec.check_gradients(), setup);
    case Kind::kDumpGradients: return make_callback(spec.dump_gradients(), setup);
    case Kind::kDumpOutputs: return make_callback(spec.dump_outputs(), setup);
    case Kind::kDumpWeights: return make_callback(spec.dump_weights(), setup);
    case Kind::kDumpErrorSignals: return make_callback(spec.dump_error_signals(), setup);
    case Kind::kDumpMbIndices: return make_callback(spec.dump_mb_indices(), setup);
    case Kind::kDumpModelGraph: return make_callback(spec.dump_model_graph(), setup);
    case Kind::kConfusionMatrix: return make_callback(spec.confusion_matrix(), setup);
    case Kind::kSaveImages: return make_callback(spec.save_images(), setup);
    case Kind::kSummary: return make_callback(spec.summary(), setup);
    case Kind::kSummarizeImages: return make_callback(spec.summarize_images(), setup);
    case Kind::kSaveModel: return make_callback(spec.save_model(), setup);
    case Kind::kLoadModel: return make_callback(spec.load_model(), setup);
    // The first is part of the graph, and the second of the trainer.
    case Kind::kClipGradientNorm:
    case Kind::kCheckpoint: return std::make_unique<Callback>();
    case Kind::kMemoryProfiler:
    case Kind::kGpuMemoryUsage:
      setup.notices.add("the {} callback has no effect; 'tilewise plan' shows the memory",
                        choice_of(spec).name);
      return std::make_unique<Callback>();
    case Kind::kProgressBar:
      setup.notices.add(
          "the progress_bar callback has no effect; --progress sets how progress shows");
      return std::make_unique<Callback>();
    case Kind::CALLBACK_TYPE_NOT_SET: reject("it has no kind. Add one, such as 'print {{}}'.");
    default: refuse("this callback");
  }
}

}  // namespace

Callbacks make_callbacks(const CallbackSetup& setup) {
  Callbacks callbacks;
  for_each_callback(setup.model.experiment(), [&](const proto::Callback& spec) {
    callbacks.push_back(make_one(spec, setup));
  });
  const JobSettings& settings = setup.settings;
  if (settings.weights_folder) callbacks.push_back(make_weights_loader(*settings.weights_folder));
  if (settings.tensorboard) callbacks.push_back(make_board(*settings.tensorboard, setup));
  if (settings.metrics_csv) callbacks.push_back(make_metrics_table(*settings.metrics_csv));
  const proto::Model& model = setup.model.experiment().root.model();
  if (std::ranges::none_of(model.callback(), [](const proto::Callback& spec) {
        return spec.has_summary() || spec.has_summarize_images();
      }))
    note_idle_fields(model, {"summarizer"}, setup.notices);
  return callbacks;
}

Index checked_interval(Index interval, std::string_view field) {
  if (interval < 0) reject("{} is {}. Use a positive number.", field, interval);
  return or_default<Index>(interval, 1);
}

std::string for_a_path(const std::string& name) {
  if (name.find('/') != std::string::npos || name == "..")
    reject("the name '{}' cannot be part of a file's. Rename it.", name);
  return name;
}

std::filesystem::path trainer_folder(const std::string& root, const Model& model) {
  return std::filesystem::path(or_default(root, ".")) /
         for_a_path(or_default(model.experiment().root.trainer().name(), "trainer0"));
}

void prepare_path(const Run& run, const std::filesystem::path& path) {
  if (!run.is_writer()) return;
  make_folder(path.parent_path());
  require_writable(path);
}

Names known_layers(const std::string& list, const Model& model) {
  Names layers = words(list);
  for (const std::string& name : layers) model.wiring().find(for_a_path(name));
  return layers;
}

Index step_of(const Data& data, const MiniBatch& batch) {
  return batch.pass * data.batches(batch.mode) + batch.places.begin / data.batch_size;
}

}  // namespace tilewise
