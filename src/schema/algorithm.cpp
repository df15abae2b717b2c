#include "schema/algorithm.hpp"

namespace tilewise {
namespace {

Limits limits_of(const proto::SGD& config, Notices& notices) {
  note_idle_fields(config, {"suppress_timer_output"}, notices);
  const proto::SGD::TerminationCriteria& criteria = config.stopping_criteria();
  const auto count = [](std::uint64_t number) {
    return static_cast<Index>(std::min<std::uint64_t>(number, Limits::none - 1));
  };
  if (criteria.has_max_epochs()) return {.epochs = count(criteria.max_epochs())};
  if (criteria.has_max_batches()) return {.steps = count(criteria.max_batches())};
  if (!criteria.has_max_seconds())
    reject("it has no stopping_criteria. Set max_epochs, max_batches or max_seconds there.");
  if (!(criteria.max_seconds() >= 0))
    reject("max_seconds is {}. Use 0 or more.", criteria.max_seconds());
  return {.seconds = criteria.max_seconds()};
}

void read(const proto::TrainingAlgorithm& spec, Algorithm& algorithm, Notices& notices) {
  const std::unique_ptr<ProtoMessage> config =
      spec.has_parameters() ? unpack(spec.parameters()) : nullptr;
  if (const auto* sgd = settings_as<proto::SGD>(config.get())) {
    algorithm.limits = limits_of(*sgd, notices);
  } else if (const auto* kfac = settings_as<proto::KFAC>(config.get())) {
    algorithm.limits = limits_of(algorithm.kfac.emplace(*kfac).sgd(), notices);
  } else if (const auto* ltfb = settings_as<proto::LTFB>(config.get())) {
    if (algorithm.ltfb) refuse("LTFB within LTFB", "Use SGD or KFAC.");
    note_idle_fields(algorithm.ltfb.emplace(*ltfb), {"suppress_timer_output"}, notices);
    in_context("local_training_algorithm",
               [&] { read(ltfb->local_training_algorithm(), algorithm, notices); });
  } else {
    reject(
        "its parameters must be an SGD, a KFAC or an LTFB, as in parameters {{ "
        "[type.googleapis.com/lbann_data.SGD] {{ ... }} }}.");
  }
}

}  // namespace

Algorithm algorithm_of(const Experiment& experiment, Notices& notices) {
  const Index epochs = experiment.root.model().num_epochs();
  const proto::Trainer& trainer = experiment.root.trainer();
  if (!trainer.has_training_algorithm()) return {{.epochs = epochs}};
  Algorithm algorithm;
  in_context(experiment.where(trainer.training_algorithm()) + ": training_algorithm",
             [&] { read(trainer.training_algorithm(), algorithm, notices); });
  if (epochs != 0 && epochs != algorithm.limits.epochs)
    notices.add("num_epochs has no effect, since the trainer has a training_algorithm");
  return algorithm;
}

void edit_algorithm(proto::TrainingAlgorithm& algorithm,
                    const std::function<void(ProtoMessage&)>& edit) {
  if (!algorithm.has_parameters()) return;
  const std::unique_ptr<ProtoMessage> config = unpack(algorithm.parameters());
  edit(*config);
  if (auto* kfac = settings_as<proto::KFAC>(config.get())) edit(*kfac->mutable_sgd());
  if (auto* ltfb = settings_as<proto::LTFB>(config.get()))
    edit_algorithm(*ltfb->mutable_local_training_algorithm(), edit);
  ensure(algorithm.mutable_parameters()->PackFrom(*config), "an algorithm cannot be packed");
}

}  // namespace tilewise
