#include "train/trainer.hpp"

#include <cmath>

#include "base/stopwatch.hpp"

namespace tilewise {

Trainer::Trainer(TrainingSetup setup, const ExecutionStrategy& strategy, Engine& engine,
                 int io_threads, Console& console, Notices& notices, TrainerGroup& population,
                 OutputFiles& outputs)
    : setup_(std::move(setup)),
      limits_(setup_.model.limits()),
      runner_(setup_.model, setup_.data, engine, strategy, setup_.workload, io_threads,
              setup_.mixup),
      run_{runner_,
           console,
           history_,
           notices,
           population,
           outputs,
           [this](Mode mode, Index number, bool is_public) {
             return evaluate(mode, number, is_public, false);
           }} {
  // A trainer that diverges loses its next tournament, and so recovers.
  runner_.tolerates_divergence = setup_.tournaments && population.size() > 1;
  runner_.initialize_weights();
}

void Trainer::resume() {
  const auto check_model = [&](const Checkpoint& found) { setup_.resume_model(runner_, found); };
  if (!setup_.checkpoints ||
      !checkpoints_.emplace(*setup_.checkpoints, run_, setup_.callbacks).resume(check_model)) {
    for (const auto& callback : setup_.callbacks) callback->on_fresh_start(run_);
  } else if (state_.epochs_done() + (state_.is_in_epoch ? 1 : 0) > limits_.epochs) {
    run_.notices.add("the checkpoint is past num_epochs, which is {}, so nothing is trained",
                     limits_.epochs);
    state_.owes_validation = false;
  } else if (state_.steps_done() > limits_.steps || state_.is_stopped) {
    run_.notices.add(
        "the checkpoint is past max_batches or has stopped early, so its round is over");
  }
}

void Trainer::run() {
  try {
    train_and_test();
  } catch (const std::exception& failure) {
    for (const auto& callback : setup_.callbacks) callback->on_exit(run_, &failure);
    throw;
  }
  for (const auto& callback : setup_.callbacks) callback->on_exit(run_, nullptr);
}

void Trainer::train_and_test() {
  for (const auto& callback : setup_.callbacks) callback->on_train_begin(run_);
  run_round();
  const std::optional<TournamentSchedule>& tournament = setup_.tournaments;
  while (tournament && state_.tournaments < tournament->rounds && hold_tournament(*tournament))
    run_round();
  if (checkpoints_ && limits_.allow_a_step()) checkpoints_->save();
  run_.population.end_training();
  for (const auto& callback : setup_.callbacks) callback->on_train_end(run_);
  if (setup_.data.batches(Mode::test) > 0)
    end_pass(evaluate(Mode::test, 0, true, limits_.allow_a_step()));
}

void Trainer::run_round() {
  // An epoch is saved before its validation.
  if (state_.owes_validation) validate();
  while (!state_.has_reached(limits_)) {
    run_epoch();
    validate();
  }
}

void Trainer::run_epoch() {
  Pass& pass = history_.last_pass[Mode::train];
  if (!std::exchange(state_.is_in_epoch, true)) pass = new_pass(Mode::train, state_.epochs);
  for (const auto& callback : setup_.callbacks) callback->on_pass_begin(run_, pass);
  const Index earlier_samples = pass.samples;
  Stopwatch watch;
  for (double elapsed = 0;;) {
    const std::optional<TournamentSchedule>& tournament = setup_.tournaments;
    if (tournament && tournament->interval > 0 && state_.step % tournament->interval == 0 &&
        state_.step > state_.tournament_step)
      hold_tournament(*tournament);
    take_step(pass);
    const double seconds = watch.lap();
    history_.steps.back().seconds = pass.seconds.emplace_back(seconds);
    // Clocks differ, and all ranks must stop at one step.
    if (limits_.seconds)
      state_.seconds += runner_.runtime.communicator.combine_all(seconds, Reduction::max);
    show_progress(pass, pass.samples - earlier_samples, elapsed += seconds);
    if (state_.place == 0 || state_.has_reached(limits_)) break;
    if (checkpoints_) checkpoints_->at_boundary();
  }
  ++state_.epochs;
  state_.is_in_epoch = false;
  state_.owes_validation = true;
  pass.is_cut_short = state_.place > 0 && !setup_.tournaments;
  if (pass.is_cut_short) ++state_.round_epoch;
  end_pass(pass);
  if (checkpoints_) checkpoints_->at_boundary();
}

void Trainer::take_step(Pass& pass) {
  const MiniBatch batch = setup_.data.batch_from(Mode::train, state_.pass, state_.place);
  Stopwatch watch;
  const std::vector<Array> outputs = run_batch(batch, pass, true);
  history_.steps.push_back({outputs[0].values[0], watch.lap(), runner_.take_data_seconds()});
  require_finite(outputs[0].values[0], batch);
  for (const auto& callback : setup_.callbacks) callback->on_step_end(run_, pass, outputs);
  ++state_.step;
  state_.place = batch.places.end % setup_.data.samplers.at(Mode::train).size();
  state_.pass += state_.place == 0 ? 1 : 0;
}

void Trainer::validate() {
  if (setup_.data.batches(Mode::validation) == 0) {
    state_.owes_validation = false;
    return;
  }
  const Pass pass = evaluate(Mode::validation, state_.epochs - 1, true, true);
  state_.owes_validation = false;
  end_pass(pass);
  if (checkpoints_) checkpoints_->at_boundary();
}

bool Trainer::hold_tournament(const TournamentSchedule& tournament) {
  try {
    has_rivals_ = has_rivals_ && run_.population.synchronize(TrainerGroup::Reason::tournament);
  } catch (const Stopped&) {
    if (checkpoints_) checkpoints_->save();
    throw;
  }
  if (!has_rivals_) {
    run_.notices.add("a trainer has ended its training, so there are no more tournaments");
    return false;
  }
  tournament.hold(run_);
  ++state_.tournaments;
  state_.tournament_step = state_.step;
  if (tournament.interval == 0) {
    state_.round_step = state_.first_step = state_.step;
    state_.round_epoch = state_.first_epoch = state_.epochs;
    state_.seconds = 0;
    state_.is_stopped = false;
  }
  if (!checkpoints_ || run_.population.size() == 1) return true;
  // No trainer may replace a checkpoint of the previous round while another may need it.
  checkpoints_->save(CheckpointManager::Occasion::changed);
  run_.population.synchronize(TrainerGroup::Reason::figures);
  return true;
}

Pass Trainer::evaluate(Mode mode, Index number, bool is_public, bool may_save) {
  Pass pass = new_pass(mode, number);
  for (const auto& callback : setup_.callbacks) {
    if (is_public) callback->on_pass_begin(run_, pass);
  }
  Stopwatch watch;
  for (Index index = 0; index < setup_.data.batches(mode); ++index) {
    if (checkpoints_ && may_save && index > 0) checkpoints_->at_boundary();
    run_batch(setup_.data.batch(mode, number, index), pass, is_public);
    pass.seconds.push_back(watch.lap());
  }
  if (mode == Mode::tournament && is_public) end_pass(pass);
  return pass;
}

std::vector<Array> Trainer::run_batch(const MiniBatch& batch, Pass& pass, bool is_public) {
  for (const auto& callback : setup_.callbacks) {
    if (is_public) callback->on_step_begin(run_, batch);
  }
  runner_.take_data_seconds();
  Profile* const profile = batch.mode == Mode::train ? runner_.runtime.profile : nullptr;
  if (profile != nullptr) profile->begin_step();
  std::vector<Array> outputs = runner_.run(purpose_of(batch.mode), batch, following(batch));
  if (profile != nullptr) profile->end_step();
  pass.samples += batch.places.size();
  for (int i = 0; i < count_of(pass.sums); ++i)
    pass.sums[i] += outputs[i].values[0] * static_cast<double>(batch.places.size());
  return outputs;
}

void Trainer::end_pass(Pass pass) {
  pass.step = state_.step;
  history_.last_pass[pass.mode] = pass;
  if (pass.mode != Mode::tournament)
    history_.finished.push_back({pass.mode, pass.epoch, pass.samples, pass.sums, {}, pass.step});
  for (const auto& callback : setup_.callbacks) callback->on_pass_end(run_, pass);
  for (const auto& [folder, board] : run_.boards) board.sync();
}

std::optional<MiniBatch> Trainer::following(const MiniBatch& batch) const {
  const Data& data = setup_.data;
  const auto [mode, pass, places] = batch;
  const bool is_last_step = mode == Mode::train && state_.steps_done() + 1 >= limits_.steps;
  if (places.end < data.samplers.at(mode).size() && !is_last_step)
    return data.batch_from(mode, pass, places.end);
  if (mode == Mode::test || mode == Mode::tournament) return std::nullopt;
  if (mode == Mode::train && data.batches(Mode::validation) > 0)
    return data.batch(Mode::validation, state_.epochs, 0);
  if (mode == Mode::train && !is_last_step && state_.epochs_done() + 1 < limits_.epochs)
    return data.batch(Mode::train, pass + 1, 0);
  if (mode == Mode::validation && !state_.has_reached(limits_))
    return data.batch_from(Mode::train, state_.pass, state_.place);
  return data.batches(Mode::test) > 0 ? std::optional(data.batch(Mode::test, 0, 0)) : std::nullopt;
}

void Trainer::require_finite(double objective, const MiniBatch& batch) {
  if (std::isfinite(objective)) return;
  if (runner_.tolerates_divergence)
    return run_.notices.add(
        "an objective is not finite, so that trainer's weights wait for a tournament");
  throw Stopped(fmt::format(
      "the objective is {} in step {}. {} Check that layer and its data, or lower the "
      "learning rate.{}",
      std::isnan(objective) ? NAN : objective, state_.step + 1, setup_.diagnose(runner_, batch),
      checkpoints_ ? " " + checkpoints_->what_is_kept() : ""));
}

void Trainer::show_progress(const Pass& pass, Index samples, double seconds) {
  const double rate = static_cast<double>(samples) / seconds;
  const Index size = setup_.data.samplers.at(Mode::train).size();
  const Index batch_size = setup_.data.batch_size_of(Mode::train);
  const Index done = state_.place == 0 ? size : state_.place;
  const Index epoch = state_.epochs_done() + 1;
  // To the end of this round.
  double samples_left = static_cast<double>(limits_.epochs - epoch) * static_cast<double>(size) +
                        static_cast<double>(size - done);
  samples_left = std::min(samples_left, static_cast<double>(limits_.steps - state_.steps_done()) *
                                            static_cast<double>(batch_size));
  if (limits_.seconds)
    samples_left = std::clamp((*limits_.seconds - state_.seconds) * rate, 0.0, 1e15);
  const double later_epochs = std::clamp(
      std::ceil((samples_left - static_cast<double>(size - done)) / static_cast<double>(size)), 0.0,
      1e15);
  const Index step = ceil_div(done, batch_size);
  run_.console.show({epoch, epoch + static_cast<Index>(later_epochs), step,
                     state_.has_reached(limits_) ? step : ceil_div(size, batch_size),
                     pass.objective(), rate, std::min(samples_left / rate, 1e15)});
}

}  // namespace tilewise
