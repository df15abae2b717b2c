#include "lbann/callbacks/callbacks.hpp"

namespace tilewise {
namespace {

std::unique_ptr<Callback> make_one(const proto::Callback& spec, const CallbackSetup& setup) {
  using Kind = proto::Callback;
  switch (spec.callback_type_case()) {
    case Kind::kPrint: return make_callback(spec.print(), setup);
    case Kind::kTimer: return make_callback(spec.timer(), setup);
    case Kind::kSummary: return make_callback(spec.summary(), setup);
    case Kind::kDumpWeights: return make_callback(spec.dump_weights(), setup);
    case Kind::kDumpOutputs: return make_callback(spec.dump_outputs(), setup);
    case Kind::kDumpGradients: return make_callback(spec.dump_gradients(), setup);
    case Kind::kDumpMbIndices: return make_callback(spec.dump_mb_indices(), setup);
    case Kind::kSaveImages: return make_callback(spec.save_images(), setup);
    case Kind::kAdaptiveLearningRate: return make_callback(spec.adaptive_learning_rate(), setup);
    case Kind::kStepLearningRate: return make_callback(spec.step_learning_rate(), setup);
    case Kind::kCheckSmall: return make_callback(spec.check_small(), setup);
    case Kind::kCheckNan: return make_callback(spec.check_nan(), setup);
    case Kind::kCheckDataset: return make_callback(spec.check_dataset(), setup);
    case Kind::kDropFixedLearningRate: return make_callback(spec.drop_fixed_learning_rate(), setup);
    case Kind::kLinearGrowthLearningRate:
      return make_callback(spec.linear_growth_learning_rate(), setup);
    case Kind::kStepMinibatch: return make_callback(spec.step_minibatch(), setup);
    case Kind::kCheckGradients: return make_callback(spec.check_gradients(), setup);
    case Kind::kMinibatchSchedule: return make_callback(spec.minibatch_schedule(), setup);
    case Kind::kSaveModel: return make_callback(spec.save_model(), setup);
    case Kind::kPolyLearningRate: return make_callback(spec.poly_learning_rate(), setup);
    case Kind::kReplaceWeights: return make_callback(spec.replace_weights(), setup);
    case Kind::kDumpErrorSignals: return make_callback(spec.dump_error_signals(), setup);
    case Kind::kConfusionMatrix: return make_callback(spec.confusion_matrix(), setup);
    case Kind::kCheckMetric: return make_callback(spec.check_metric(), setup);
    case Kind::kPerturbAdam: return make_callback(spec.perturb_adam(), setup);
    case Kind::kPerturbDropout: return make_callback(spec.perturb_dropout(), setup);
    case Kind::kSaveTopkModels: return make_callback(spec.save_topk_models(), setup);
    case Kind::kInit: return make_callback(spec.init(), setup);
    case Kind::kEarlyStopping: return make_callback(spec.early_stopping(), setup);
    case Kind::kPrintModelDescription: return make_callback(spec.print_model_description(), setup);
    case Kind::kLoadModel: return make_callback(spec.load_model(), setup);
    case Kind::kSetWeightsValue: return make_callback(spec.set_weights_value(), setup);
    case Kind::kSummarizeImages: return make_callback(spec.summarize_images(), setup);
    case Kind::kDumpModelGraph: return make_callback(spec.dump_model_graph(), setup);
    case Kind::kPerturbLearningRate: return make_callback(spec.perturb_learning_rate(), setup);
    case Kind::kComputeModelSize: return make_callback(spec.compute_model_size(), setup);
    case Kind::kPerturbWeights: return make_callback(spec.perturb_weights(), setup);
    case Kind::kAlternateUpdates: return make_callback(spec.alternate_updates(), setup);
    case Kind::kSetLearningRate: return make_callback(spec.set_learning_rate(), setup);
    case Kind::kCosineDecayLearningRate:
      return make_callback(spec.cosine_decay_learning_rate(), setup);
    case Kind::kEvaluateProgress: return make_callback(spec.evaluate_progress(), setup);
    // These are part of the graph, the trainer or the data feeder.
    case Kind::kClipGradientNorm:
    case Kind::kOptimizerwiseAdaptiveLearningRate:
    case Kind::kCheckpoint:
    case Kind::kLtfb:
    case Kind::kMixup: return std::make_unique<Callback>();
    case Kind::kDebug:
    case Kind::kDebugIo:
    case Kind::kDispIoStats:
    case Kind::kProfiler:
    case Kind::kSyncLayers:
    case Kind::kTimeline:
    case Kind::kHang:
      setup.notices.add(
          "the {} callback has no effect, since it is for LBANN's internals; see --trace and "
          "--profile",
          choice_of(spec).name);
      return std::make_unique<Callback>();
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
    case Kind::kExportOnnx:
      refuse("this callback",
             "Remove it. --write-experiment and save_model store a trained model.");
    case Kind::kCustomLearningRate:
      refuse("this callback",
             "It has no settings, and LBANN cannot load it either. Use another schedule.");
  }
  internal_error("a callback of the schema has no line");
}

}  // namespace

Callbacks make_callbacks(const CallbackSetup& setup) {
  Callbacks callbacks;
  for_each_callback(setup.model.experiment(), [&](const proto::Callback& spec) {
    callbacks.push_back(make_one(spec, setup));
  });
  const JobSettings& settings = setup.settings;
  if (settings.weights_folder)
    callbacks.push_back(make_weights_loader(*settings.weights_folder, setup));
  bool loads_weights = settings.weights_folder.has_value();
  for_each_callback(setup.model.experiment(),
                    [&](const proto::Callback& spec) { loads_weights |= spec.has_load_model(); });
  if (settings.loads_partial_weights && !loads_weights)
    reject("--load-partial-weights is set, but nothing loads any. Add --load_model_weights_dir.");
  if (settings.tensorboard) callbacks.push_back(make_board(*settings.tensorboard, setup));
  if (settings.metrics_csv)
    callbacks.push_back(make_metrics_table(personal_path(*settings.metrics_csv, setup.model)));
  if (const auto& kfac = setup.model.algorithm().kfac)
    callbacks.push_back(make_curvature_updater(*kfac, setup));
  const proto::Model& model = setup.model.experiment().root.model();
  if (std::ranges::none_of(model.callback(), [](const proto::Callback& spec) {
        return spec.has_summary() || spec.has_summarize_images();
      }))
    note_idle_fields(model, {"summarizer"}, setup.notices);
  return callbacks;
}

}  // namespace tilewise
