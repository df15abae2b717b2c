#include "train/job.hpp"

#include "train/initializers.hpp"

namespace tilewise {
namespace {

void check_trainer(const proto::Trainer& trainer, Notices& notices) {
  refuse_fields(trainer, {"training_algorithm"});
  refuse_fields(trainer.data_coordinator(), {"transforms"});
  note_idle_fields(trainer,
                   {"serialize_io", "hydrogen_block_size", "random_init_trainers_identically"},
                   notices);
  note_idle_fields(trainer.data_coordinator(), {"io_buffer", "datatype"}, notices);
  if (trainer.mini_batch_size() < 1) {
    reject("mini_batch_size is {}. Set it in 'trainer', or pass --mini_batch_size.",
           trainer.mini_batch_size());
  }
}

/// Checks what belongs to neither the data nor the model, and returns the number of epochs.
Index check_outline(const Experiment& experiment, Notices& notices) {
  const proto::LbannPB& root = experiment.root;
  for (const auto& [part, flag] :
       {std::pair("model", "model"), {"data_reader", "reader"}, {"optimizer", "optimizer"}}) {
    if (std::ranges::count(set_fields(root), part) == 0) {
      reject("{}: there is no '{}'. Add it, or pass it with --{}.", experiment.where(root), part,
             flag);
    }
  }
  note_idle_fields(root, {"training_algorithm", "data_set_metadata"}, notices);
  in_context(experiment.where(root.trainer()), [&] { check_trainer(root.trainer(), notices); });
  if (root.model().num_epochs() < 0) {
    reject("{}: num_epochs is {}. Use 0 or more.", experiment.where(root.model()),
           root.model().num_epochs());
  }
  return root.model().num_epochs();
}

}  // namespace

Job::Job(const Experiment& experiment, const Placement& placement, const JobSettings& settings,
         Notices& notices)
    : epochs(check_outline(experiment, notices)),
      data(load_data(experiment, trainer_stream(experiment.root.trainer()), settings.cache_bytes,
                     notices)),
      model(experiment, data.fields, placement, notices),
      checkpoints(checkpoint_policy(experiment, settings, notices)),
      callbacks(make_callbacks({model, data, notices, settings})) {
  if (epochs > 0 && !data.samplers.contains(Mode::train)) {
    reject("{}: no reader has the role \"train\". Add one, or set num_epochs to 0.",
           experiment.where(experiment.root.data_reader()));
  }
  for (const auto& [name, weights] : model.weights().all()) initial_values(weights, {});
}

std::vector<GraphRequest> Job::workload() const {
  std::vector<GraphRequest> requests;
  for (const Mode mode : {Mode::train, Mode::validation, Mode::test}) {
    if (data.batches(mode) == 0 || (epochs == 0 && mode != Mode::test)) continue;
    for (const Index index : {Index{0}, data.batches(mode) - 1}) {
      requests.push_back(
          {purpose_of(mode), mode == Mode::train, data.batch(mode, 0, index).places.size()});
    }
  }
  if (requests.empty()) requests.emplace_back();
  return requests;
}

}  // namespace tilewise
