#include "lbann/checkpoint_policy.hpp"
#include "schema/algorithm.hpp"

namespace tilewise {

namespace {

/// Callbacks that only observe may be added or removed.
bool changes_results(const proto::Callback& spec) {
  const std::string kind = choice_of(spec).name;
  static const Names onlookers = {
      "checkpoint",   "confusion_matrix", "gpu_memory_usage",  "load_model", "memory_profiler",
      "progress_bar", "summarize_images", "summary",           "timer",      "debug",
      "debug_io",     "disp_io_stats",    "evaluate_progress", "hang",       "init",
      "profiler",     "sync_layers",      "timeline"};
  const auto begins = [&](const char* prefix) { return kind.starts_with(prefix); };
  return std::ranges::count(onlookers, kind) == 0 &&
         std::ranges::none_of(std::array{"check_", "dump_", "print", "save_"}, begins);
}

/// Clears the settings that may differ between the runs of one training.
proto::LbannPB lasting_settings(proto::LbannPB root) {
  proto::Model& model = *root.mutable_model();
  model.clear_num_epochs();
  if (root.trainer().has_training_algorithm()) {
    // The outermost limit may be raised.
    bool is_cleared = false;
    edit_algorithm(
        *root.mutable_trainer()->mutable_training_algorithm(), [&](ProtoMessage& config) {
          const auto* field = config.GetDescriptor()->FindFieldByName("stopping_criteria");
          if (field != nullptr && !std::exchange(is_cleared, true))
            config.GetReflection()->ClearField(&config, field);
        });
  }
  model.clear_disable_cuda();
  model.clear_summarizer();
  // The data's fingerprint shows whether this makes a difference.
  for (proto::Reader& reader : *root.mutable_data_reader()->mutable_reader()) {
    reader.mutable_volumes()->clear_orientation();
  }
  for (auto* list : {model.mutable_callback(), root.mutable_trainer()->mutable_callback()})
    list->erase(std::stable_partition(list->begin(), list->end(), changes_results), list->end());
  for (proto::Layer& layer : *model.mutable_layer()) {
    layer.clear_parallel_strategy();
    layer.clear_device_allocation();
    layer.clear_data_layout();
    layer.clear_grid_tag();
    if (!layer.has_stored_graph()) continue;
    // The later calls are the same module's, for other sizes.
    proto::Layer::StoredGraph& graph = *layer.mutable_stored_graph();
    graph.clear_is_mean();
    for (auto* calls : {graph.mutable_training(), graph.mutable_evaluation()})
      calls->erase(calls->begin() + std::min(calls->size(), 1), calls->end());
  }
  for (proto::Weights& weights : *model.mutable_weights()) weights.clear_sharded();
  return root;
}

}  // namespace

std::optional<CheckpointPolicy> checkpoint_policy(const Experiment& experiment,
                                                  const JobSettings& settings, Notices& notices) {
  CheckpointPolicy policy{.epochs = {1}};
  bool has_callback = false;
  for_each_callback(experiment, [&](const proto::Callback& spec) {
    if (!spec.has_checkpoint()) return;
    if (std::exchange(has_callback, true)) reject("there is another before it. Keep one.");
    const auto& config = spec.checkpoint();
    policy = {or_default(config.checkpoint_dir(), config.per_rank_dir()),
              config.restart_dir(),
              {config.checkpoint_epochs(), config.ckpt_dist_epochs()},
              {config.checkpoint_steps(), config.ckpt_dist_steps()},
              config.checkpoint_secs()};
    if (std::ranges::min(joined(policy.epochs, policy.steps)) < 0 || !(policy.seconds >= 0))
      reject("an interval is negative. Use 0 to turn it off.");
    if (policy.folder.empty() && !settings.checkpoint_folder)
      reject("it has no checkpoint_dir. Set that, or pass --checkpoint_dir.");
    if (!config.checkpoint_dir().empty()) note_idle_fields(config, {"per_rank_dir"}, notices);
  });
  if (settings.checkpoint_folder == "" || settings.restart_folder == "")
    reject("--checkpoint_dir or --restart_dir is empty. Name a folder.");
  policy.folder = settings.checkpoint_folder.value_or(policy.folder);
  policy.restart_folder = settings.restart_folder.value_or(policy.restart_folder);
  policy.keep = settings.kept_checkpoints.value_or(policy.keep);
  policy.interval = settings.checkpoint_interval;
  policy.allows_changed_data = settings.allows_changed_data;
  if (policy.folder.empty() && (settings.kept_checkpoints || policy.interval))
    reject("{} is set, but no checkpoint would be saved. Add --checkpoint_dir.",
           policy.interval ? "--checkpoint-interval" : "--keep-checkpoints");
  if (policy.folder.empty() && policy.restart_folder.empty() && policy.allows_changed_data)
    reject("--allow-changed-data is for a run that resumes. Add --checkpoint_dir.");
  return policy.folder.empty() && policy.restart_folder.empty() ? std::nullopt
                                                                : std::optional(policy);
}

std::string schedule_of(const proto::LbannPB& experiment) {
  const proto::LbannPB essence = lasting_settings(experiment);
  std::string text = one_line(essence.optimizer());
  for (const proto::Weights& weights : essence.model().weights()) {
    if (weights.has_optimizer() && !weights.optimizer().has_no_optimizer())
      text += fmt::format("\n{} {}", weights.name(), one_line(weights.optimizer()));
  }
  for (const auto* list : {&essence.model().callback(), &essence.trainer().callback()}) {
    for (const proto::Callback& spec : *list) {
      if (!spec.has_early_stopping()) text += "\n" + one_line(spec);
    }
  }
  return text;
}

void require_same_experiment(const proto::LbannPB& stored, const proto::LbannPB& present) {
  const std::string difference =
      first_difference(lasting_settings(stored), lasting_settings(present));
  if (!difference.empty()) {
    reject(
        "the experiment has changed since ({}). Undo that, or choose another folder; "
        "--load_model_weights_dir starts from a checkpoint's weights.",
        difference);
  }
}

}  // namespace tilewise
