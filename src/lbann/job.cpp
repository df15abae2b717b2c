#include "lbann/job.hpp"

#include <cmath>

#include "base/text.hpp"
#include "lbann/callbacks/callbacks.hpp"
#include "lbann/diagnosis.hpp"
#include "lbann/index_checks.hpp"
#include "lbann/initializers.hpp"
#include "lbann/migration.hpp"
#include "lbann/model/roles.hpp"
#include "lbann/required_settings.hpp"
#include "train/checkpointing/snapshot.hpp"

namespace tilewise {
namespace {

void check_trainer(const proto::Trainer& trainer, int trainers, Notices& notices) {
  refuse_fields(trainer.data_coordinator(), {"transforms"});
  note_idle_fields(trainer, {"serialize_io", "hydrogen_block_size"}, notices);
  if (trainers == 1) note_idle_fields(trainer, {"random_init_trainers_identically"}, notices);
  note_idle_fields(trainer.data_coordinator(), {"io_buffer", "datatype"}, notices);
  if (trainer.mini_batch_size() < 1) {
    reject("mini_batch_size is {}. Set it in 'trainer', or pass --mini_batch_size.",
           trainer.mini_batch_size());
  }
}

/// What belongs to neither the data nor the model is checked first, since opening data can be slow.
Data checked_data(const Experiment& experiment, const JobSettings& settings, Notices& notices) {
  const proto::LbannPB& root = experiment.root;
  for (const auto& [part, flag] :
       {std::pair("model", "model"), {"data_reader", "reader"}, {"optimizer", "optimizer"}}) {
    if (std::ranges::count(set_fields(root), part) == 0) {
      reject("{}: there is no '{}'. Add it, or pass it with --{}.", experiment.where(root), part,
             flag);
    }
  }
  note_idle_fields(root, {"training_algorithm", "data_set_metadata"}, notices);
  in_context(experiment.where(root.trainer()),
             [&] { check_trainer(root.trainer(), experiment.trainers, notices); });
  if (root.model().num_epochs() < 0) {
    reject("{}: num_epochs is {}. Use 0 or more.", experiment.where(root.model()),
           root.model().num_epochs());
  }
  return load_data(experiment, trainer_stream(experiment), settings.data, notices);
}

/// None unless the experiment has the callback. It checks the settings.
std::optional<Mixup> mixup_of(const Model& model) {
  std::optional<Mixup> found;
  for_each_callback(model.experiment(), [&](const proto::Callback& spec) {
    if (!spec.has_mixup()) return;
    if (found) reject("there is another before it. Keep one.");
    const double alpha = spec.mixup().alpha();
    if (!(alpha > 0 && std::isfinite(alpha)))
      reject("alpha is {}. Use a positive number, such as 0.2.", alpha);
    for (const std::string& name : words(spec.mixup().layers())) {
      if (!model.wiring().layers[model.wiring().find(name)].spec->has_input())
        reject("it blends the data, but '{}' is not an input layer. Name those only.", name);
    }
    found = Mixup(alpha, trainer_stream(model.experiment()).named("mixup"));
  });
  return found;
}

void resume_model(StepRunner& runner, const Checkpoint& checkpoint) {
  Experiment stored;
  load_experiment(checkpoint, stored);
  // The model may have changed in training.
  Experiment original;
  original.merge_text(checkpoint.state().value("original", ""), checkpoint.path());
  const proto::LbannPB& present = runner.model.experiment().root;
  const bool is_revised = checkpoint.state().contains("original");
  require_same_experiment(migrated(checkpoint, is_revised ? original.root : stored.root, present),
                          present);
  if (is_revised) adopt_form(runner, stored.root);
}

}  // namespace

Job::Job(const Experiment& experiment, const Placement& placement, const JobSettings& settings,
         Notices& notices)
    : data(checked_data(experiment, settings, notices)),
      model(experiment, data.fields, placement, notices),
      tournament(Tournament::of(model, data, notices)),
      checkpoints(checkpoint_policy(experiment, settings, notices)),
      callbacks(make_callbacks({model, data, notices, settings})) {
  if (trains() && !data.samplers.contains(Mode::train)) {
    reject("{}: no reader has the role \"train\". Add one, or set num_epochs to 0.",
           experiment.where(experiment.root.data_reader()));
  }
  const auto watches = [](const proto::Callback& spec) { return spec.has_evaluate_progress(); };
  if (data.samplers.contains(Mode::tournament) && !tournament &&
      std::ranges::none_of(experiment.root.model().callback(), watches))
    notices.add("nothing reads the tournament data");
  // A trainer may have to go back one round, to where all have a checkpoint.
  if (checkpoints && tournament && experiment.trainers > 1 &&
      std::exchange(checkpoints->keep, std::max<Index>(checkpoints->keep, 2)) < 2)
    notices.add("trainers that hold tournaments keep 2 checkpoints each");
  if (trains()) require_settings_for_training(model);
  std::vector<IndexUse> labels = label_uses(model);
  for (IndexUse& use : labels) use.may_be_ignored = !settings.data.refuses_ignored_labels;
  const std::vector<IndexUse> indices = joined(labels, token_uses(model));
  mixup = mixup_of(model);
  if (mixup && trains() && !indices.empty()) {
    const IndexUse& use = indices[0];
    reject(
        "{}: mixup would blend the {} in '{}', which layer '{}' reads as whole numbers. Remove "
        "mixup{}.",
        experiment.where(experiment.root.model()), use.is_label ? "class numbers" : "tokens",
        use.field, use.layer, use.is_label ? ", or use one-hot labels" : "");
  }
  // In LBANN's format, a token outside the table is a way to ask for zeros.
  check_indices_when_read(data, is_from_python(model.wiring()) ? indices : labels);
  for (const auto& [name, weights] : model.weights().all()) initial_values(weights, {});
}

TrainingSetup Job::training_setup() {
  TrainingSetup setup{model, data,        callbacks,    workload(),
                      mixup, checkpoints, resume_model, diagnose};
  if (tournament)
    setup.tournaments = {tournament->rounds, tournament->interval,
                         std::bind_front(&Tournament::hold, *tournament)};
  return setup;
}

std::vector<GraphRequest> Job::workload() const {
  std::vector<GraphRequest> requests;
  for (const Mode mode : all_modes) {
    if (mode == Mode::tournament && !tournament) continue;
    if (data.batches(mode) == 0 || (!trains() && mode != Mode::test)) continue;
    for (const Index index : {Index{0}, data.batches(mode) - 1}) {
      requests.push_back(
          {purpose_of(mode), mode == Mode::train, data.batch(mode, 0, index).places.size()});
    }
  }
  if (trains() && !model.factors().empty())
    requests.push_back({Purpose::curvature, true, requests[0].batch});
  if (requests.empty()) requests.emplace_back();
  return requests;
}

}  // namespace tilewise
