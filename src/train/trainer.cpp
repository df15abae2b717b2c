#include "train/trainer.hpp"

#include <chrono>
#include <cmath>
#include "train/diagnosis.hpp"

namespace tilewise {
namespace {

/// Gives the seconds since it last did.
class Stopwatch {
 public:
  double lap() {
    const auto now = std::chrono::steady_clock::now();
    return std::chrono::duration<double>(now - std::exchange(last_, now)).count();
  }

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

}  // namespace

Trainer::Trainer(Job& job, const Arrangement& arrangement, Runtime& runtime, int io_threads,
                 Console& console, Notices& notices, TrainerGroup& population, OutputFiles& outputs)
    : job_(job),
      limits_(job.model.algorithm().limits),
      learner_(job.model, job.data, runtime, arrangement, io_threads),
      run_{learner_,
           console,
           history_,
           notices,
           population,
           outputs,
           [this](Mode mode, Index number, bool is_public) {
             return evaluate(mode, number, is_public, false);
           }} {
  // A trainer that diverges loses its next tournament, and so recovers.
  learner_.tolerates_divergence = job.tournament && population.size() > 1;
  learner_.initialize_weights();
  learner_.prepare(job.workload());
}

void Trainer::resume() {
  if (!job_.checkpoints || !keeper_.emplace(*job_.checkpoints, run_, job_.callbacks).resume()) {
    for (const auto& callback : job_.callbacks) callback->on_fresh_start(run_);
  } else if (learner_.epochs_done() + (standing_.is_in_epoch ? 1 : 0) > limits_.epochs) {
    run_.notices.add("the checkpoint is past num_epochs, which is {}, so nothing is trained",
                     limits_.epochs);
    standing_.owes_validation = false;
  } else if (learner_.steps_done() > limits_.steps || standing_.is_stopped) {
    run_.notices.add(
        "the checkpoint is past max_batches or has stopped early, so its round is over");
  }
}

void Trainer::run() {
  try {
    train_and_test();
  } catch (const std::exception& failure) {
    for (const auto& callback : job_.callbacks) callback->on_exit(run_, &failure);
    throw;
  }
  for (const auto& callback : job_.callbacks) callback->on_exit(run_, nullptr);
}

void Trainer::train_and_test() {
  for (const auto& callback : job_.callbacks) callback->on_train_begin(run_);
  run_round();
  const std::optional<Tournament>& tournament = job_.tournament;
  while (tournament && standing_.tournaments < tournament->rounds && hold_tournament(*tournament))
    run_round();
  if (keeper_ && job_.trains()) keeper_->save();
  run_.population.end_training();
  for (const auto& callback : job_.callbacks) callback->on_train_end(run_);
  if (job_.data.batches(Mode::test) > 0) end_pass(evaluate(Mode::test, 0, true, job_.trains()));
}

void Trainer::run_round() {
  // An epoch is saved before its validation.
  if (standing_.owes_validation) validate();
  while (!learner_.has_reached_limit()) {
    run_epoch();
    validate();
  }
}

void Trainer::run_epoch() {
  Pass& pass = history_.last_pass[Mode::train];
  if (!std::exchange(standing_.is_in_epoch, true)) pass = new_pass(Mode::train, standing_.epochs);
  for (const auto& callback : job_.callbacks) callback->on_pass_begin(run_, pass);
  const Index earlier_samples = pass.samples;
  Stopwatch watch;
  for (double elapsed = 0;;) {
    const std::optional<Tournament>& tournament = job_.tournament;
    if (tournament && tournament->interval > 0 && learner_.step % tournament->interval == 0 &&
        learner_.step > standing_.tournament_step)
      hold_tournament(*tournament);
    take_step(pass);
    const double seconds = watch.lap();
    history_.steps.back().seconds = pass.seconds.emplace_back(seconds);
    // Clocks differ, and all ranks must stop at one step.
    if (limits_.seconds)
      standing_.seconds += learner_.runtime.communicator.combine_all(seconds, Reduction::max);
    show_progress(pass, pass.samples - earlier_samples, elapsed += seconds);
    if (standing_.place == 0 || learner_.has_reached_limit()) break;
    if (keeper_) keeper_->at_boundary();
  }
  ++standing_.epochs;
  standing_.is_in_epoch = false;
  standing_.owes_validation = true;
  pass.is_cut_short = standing_.place > 0 && !job_.tournament;
  if (pass.is_cut_short) ++standing_.round_epoch;
  end_pass(pass);
  if (keeper_) keeper_->at_boundary();
}

void Trainer::take_step(Pass& pass) {
  const MiniBatch batch = job_.data.batch_from(Mode::train, standing_.pass, standing_.place);
  Stopwatch watch;
  const std::vector<Array> outputs = run_batch(batch, pass, true);
  history_.steps.push_back({outputs[0].values[0], watch.lap(), learner_.data_seconds});
  require_finite(outputs[0].values[0], batch);
  for (const auto& callback : job_.callbacks) callback->on_step_end(run_, pass, outputs);
  ++learner_.step;
  standing_.place = batch.places.end % job_.data.samplers.at(Mode::train).size();
  standing_.pass += standing_.place == 0 ? 1 : 0;
}

void Trainer::validate() {
  if (job_.data.batches(Mode::validation) == 0) {
    standing_.owes_validation = false;
    return;
  }
  const Pass pass = evaluate(Mode::validation, standing_.epochs - 1, true, true);
  standing_.owes_validation = false;
  end_pass(pass);
  if (keeper_) keeper_->at_boundary();
}

bool Trainer::hold_tournament(const Tournament& tournament) {
  try {
    has_rivals_ = has_rivals_ && run_.population.meet(TrainerGroup::Reason::tournament);
  } catch (const Stopped&) {
    if (keeper_) keeper_->save();
    throw;
  }
  if (!has_rivals_) {
    run_.notices.add("a trainer has ended its training, so there are no more tournaments");
    return false;
  }
  tournament.hold(run_);
  ++standing_.tournaments;
  standing_.tournament_step = learner_.step;
  if (tournament.interval == 0) {
    standing_.round_step = standing_.first_step = learner_.step;
    standing_.round_epoch = standing_.first_epoch = standing_.epochs;
    standing_.seconds = 0;
    standing_.is_stopped = false;
  }
  if (!keeper_ || run_.population.size() == 1) return true;
  // No trainer goes on to replace a checkpoint of the round before while another may need that.
  keeper_->save(Keeper::Occasion::changed);
  run_.population.meet(TrainerGroup::Reason::figures);
  return true;
}

Pass Trainer::evaluate(Mode mode, Index number, bool is_public, bool may_save) {
  Pass pass = new_pass(mode, number);
  for (const auto& callback : job_.callbacks) {
    if (is_public) callback->on_pass_begin(run_, pass);
  }
  Stopwatch watch;
  for (Index index = 0; index < job_.data.batches(mode); ++index) {
    if (keeper_ && may_save && index > 0) keeper_->at_boundary();
    run_batch(job_.data.batch(mode, number, index), pass, is_public);
    pass.seconds.push_back(watch.lap());
  }
  if (mode == Mode::tournament && is_public) end_pass(pass);
  return pass;
}

std::vector<Array> Trainer::run_batch(const MiniBatch& batch, Pass& pass, bool is_public) {
  for (const auto& callback : job_.callbacks) {
    if (is_public) callback->on_step_begin(run_, batch);
  }
  learner_.data_seconds = 0;
  Profile* const profile = batch.mode == Mode::train ? learner_.runtime.profile : nullptr;
  if (profile != nullptr) profile->begin_step();
  std::vector<Array> outputs = learner_.run(purpose_of(batch.mode), batch, following(batch));
  if (profile != nullptr) profile->end_step();
  pass.samples += batch.places.size();
  for (int i = 0; i < count_of(pass.sums); ++i)
    pass.sums[i] += outputs[i].values[0] * static_cast<double>(batch.places.size());
  return outputs;
}

void Trainer::end_pass(Pass pass) {
  pass.step = learner_.step;
  history_.last_pass[pass.mode] = pass;
  if (pass.mode != Mode::tournament)
    history_.finished.push_back({pass.mode, pass.epoch, pass.samples, pass.sums, {}, pass.step});
  for (const auto& callback : job_.callbacks) callback->on_pass_end(run_, pass);
  for (const auto& [folder, board] : run_.boards) board.sync();
}

std::optional<MiniBatch> Trainer::following(const MiniBatch& batch) const {
  const Data& data = job_.data;
  const auto [mode, pass, places] = batch;
  const bool is_last_step = mode == Mode::train && learner_.steps_done() + 1 >= limits_.steps;
  if (places.end < data.samplers.at(mode).size() && !is_last_step)
    return data.batch_from(mode, pass, places.end);
  if (mode == Mode::test || mode == Mode::tournament) return std::nullopt;
  if (mode == Mode::train && data.batches(Mode::validation) > 0)
    return data.batch(Mode::validation, standing_.epochs, 0);
  if (mode == Mode::train && !is_last_step && learner_.epochs_done() + 1 < limits_.epochs)
    return data.batch(Mode::train, pass + 1, 0);
  if (mode == Mode::validation && !learner_.has_reached_limit())
    return data.batch_from(Mode::train, standing_.pass, standing_.place);
  return data.batches(Mode::test) > 0 ? std::optional(data.batch(Mode::test, 0, 0)) : std::nullopt;
}

void Trainer::require_finite(double objective, const MiniBatch& batch) {
  if (std::isfinite(objective)) return;
  if (learner_.tolerates_divergence)
    return run_.notices.add(
        "an objective is not finite, so that trainer's weights wait for a tournament");
  throw Stopped(
      fmt::format("the objective is {} in step {}. {} Check that layer and its data, or lower the "
                  "learning rate.{}",
                  std::isnan(objective) ? NAN : objective, learner_.step + 1,
                  diagnose(learner_, batch), keeper_ ? " " + keeper_->what_is_kept() : ""));
}

void Trainer::show_progress(const Pass& pass, Index samples, double seconds) {
  const double rate = static_cast<double>(samples) / seconds;
  const Index size = job_.data.samplers.at(Mode::train).size();
  const Index batch_size = job_.data.batch_size_of(Mode::train);
  const Index done = standing_.place == 0 ? size : standing_.place;
  const Index epoch = learner_.epochs_done() + 1;
  // To the end of this round.
  double samples_left = static_cast<double>(limits_.epochs - epoch) * static_cast<double>(size) +
                        static_cast<double>(size - done);
  samples_left = std::min(samples_left, static_cast<double>(limits_.steps - learner_.steps_done()) *
                                            static_cast<double>(batch_size));
  if (limits_.seconds)
    samples_left = std::clamp((*limits_.seconds - standing_.seconds) * rate, 0.0, 1e15);
  const double later_epochs = std::clamp(
      std::ceil((samples_left - static_cast<double>(size - done)) / static_cast<double>(size)), 0.0,
      1e15);
  const Index step = ceil_div(done, batch_size);
  run_.console.show({epoch, epoch + static_cast<Index>(later_epochs), step,
                     learner_.has_reached_limit() ? step : ceil_div(size, batch_size),
                     pass.objective(), rate, std::min(samples_left / rate, 1e15)});
}

}  // namespace tilewise
