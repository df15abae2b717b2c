#include "train/trainer.hpp"

#include <chrono>
#include <cmath>
#include "train/diagnosis.hpp"

namespace tilewise {

Trainer::Trainer(Job& job, const Arrangement& arrangement, Runtime& runtime, int io_threads,
                 Console& console, Notices& notices)
    : job_(job),
      learner_(job.model, job.data, runtime, arrangement, io_threads),
      run_{learner_, console, history_, notices} {
  learner_.initialize_weights();
  learner_.prepare(job.workload());
}

void Trainer::resume() {
  if (!job_.checkpoints || !keeper_.emplace(*job_.checkpoints, run_, job_.callbacks).resume()) {
    for (const auto& callback : job_.callbacks) callback->on_fresh_start(run_);
  } else if (learner_.step > job_.epochs * job_.data.batches(Mode::train)) {
    run_.notices.add("the checkpoint is past num_epochs, which is {}, so nothing is trained",
                     job_.epochs);
  }
}

void Trainer::run() {
  for (const auto& callback : job_.callbacks) callback->on_train_begin(run_);
  const Index first_epoch = learner_.step / std::max<Index>(job_.data.batches(Mode::train), 1);
  // An epoch is saved before its validation.
  if (!history_.finished.empty() && history_.finished.back().mode == Mode::train &&
      first_epoch <= job_.epochs)
    run_pass(Mode::validation, first_epoch - 1);
  for (Index epoch = first_epoch; epoch < job_.epochs; ++epoch) {
    run_pass(Mode::train, epoch);
    run_pass(Mode::validation, epoch);
  }
  if (keeper_ && job_.epochs > 0) keeper_->save();
  for (const auto& callback : job_.callbacks) callback->on_train_end(run_);
  run_pass(Mode::test, 0);
}

std::optional<MiniBatch> Trainer::following(const MiniBatch& batch) const {
  const Data& data = job_.data;
  const auto [mode, pass, places] = batch;
  if (places.end < data.samplers.at(mode).size())
    return data.batch(mode, pass, places.end / data.batch_size);
  if (mode == Mode::test) return std::nullopt;
  if (mode == Mode::train && data.batches(Mode::validation) > 0)
    return data.batch(Mode::validation, pass, 0);
  if (pass + 1 < job_.epochs) return data.batch(Mode::train, pass + 1, 0);
  return data.batches(Mode::test) > 0 ? std::optional(data.batch(Mode::test, 0, 0)) : std::nullopt;
}

void Trainer::run_pass(Mode mode, Index epoch) {
  const Index batches = job_.data.batches(mode);
  if (batches == 0) return;
  const Index first = mode == Mode::train ? learner_.step % batches : 0;
  Pass& pass = history_.last_pass[mode];
  if (first == 0) pass = {mode, epoch, 0, std::vector<double>(1 + job_.model.metrics().size())};
  for (const auto& callback : job_.callbacks) callback->on_pass_begin(run_, pass);

  const auto start = std::chrono::steady_clock::now();
  const Index earlier_samples = pass.samples;
  double elapsed = 0;
  Profile* const profile = mode == Mode::train ? learner_.runtime.profile : nullptr;
  for (Index index = first; index < batches; ++index) {
    if (keeper_ && index > first && job_.epochs > 0) keeper_->at_boundary();
    const MiniBatch batch = job_.data.batch(mode, epoch, index);
    learner_.data_seconds = 0;
    for (const auto& callback : job_.callbacks) callback->on_step_begin(run_, batch);
    if (profile != nullptr) profile->begin_step();
    const std::vector<Array> outputs = learner_.run(purpose_of(mode), batch, following(batch));
    if (profile != nullptr) profile->end_step();
    pass.samples += batch.places.size();
    for (int i = 0; i < count_of(pass.sums); ++i)
      pass.sums[i] += outputs[i].values[0] * static_cast<double>(batch.places.size());
    const std::chrono::duration<double> now = std::chrono::steady_clock::now() - start;
    pass.seconds.push_back(now.count() - std::exchange(elapsed, now.count()));
    if (mode != Mode::train) continue;
    history_.steps.push_back({outputs[0].values[0], pass.seconds.back(), learner_.data_seconds});
    require_finite(outputs[0].values[0], batch);
    for (const auto& callback : job_.callbacks) callback->on_step_end(run_, pass, outputs);
    ++learner_.step;
    show_progress(pass, pass.samples - earlier_samples, elapsed);
  }
  pass.step = learner_.step;
  history_.finished.push_back({mode, epoch, pass.samples, pass.sums, {}, pass.step});
  for (const auto& callback : job_.callbacks) callback->on_pass_end(run_, pass);
  if (keeper_ && mode != Mode::test) keeper_->at_boundary();
}

void Trainer::require_finite(double objective, const MiniBatch& batch) {
  if (std::isfinite(objective)) return;
  throw Stopped(
      fmt::format("the objective is {} in step {}. {} Check that layer and its data, or lower the "
                  "learning rate.{}",
                  std::isnan(objective) ? NAN : objective, learner_.step + 1,
                  diagnose(learner_, batch), keeper_ ? " " + keeper_->what_is_kept() : ""));
}

void Trainer::show_progress(const Pass& pass, Index samples, double seconds) {
  const double rate = static_cast<double>(samples) / seconds;
  const double samples_left = static_cast<double>(job_.epochs - pass.epoch) *
                                  static_cast<double>(job_.data.samplers.at(Mode::train).size()) -
                              static_cast<double>(pass.samples);
  const Index batches = job_.data.batches(Mode::train);
  run_.console.show({pass.epoch + 1, job_.epochs, learner_.step - pass.epoch * batches, batches,
                     pass.objective(), rate, samples_left / rate});
}

}  // namespace tilewise
