#include "train/trainer.hpp"

#include <chrono>

namespace tilewise {

Trainer::Trainer(Job& job, const Arrangement& arrangement, Runtime& runtime, Console& console)
    : job_(job),
      learner_(job.model, job.data, runtime, arrangement),
      run_{learner_, console, history_} {
  learner_.initialize_weights();
  learner_.prepare(job.workload());
}

void Trainer::run() {
  for (const auto& callback : job_.callbacks) callback->on_train_begin(run_);
  for (Index epoch = 0; epoch < job_.epochs; ++epoch) {
    run_pass(Mode::train, epoch);
    run_pass(Mode::validation, epoch);
  }
  for (const auto& callback : job_.callbacks) callback->on_train_end(run_);
  run_pass(Mode::test, 0);
}

void Trainer::run_pass(Mode mode, Index epoch) {
  if (learner_.data.batches(mode) == 0) return;
  job_.data.samplers.at(mode).begin_pass(epoch);
  Pass& pass = history_.last_pass[mode];
  pass = {mode, epoch, 0, std::vector<double>(1 + job_.model.metrics().size())};
  for (const auto& callback : job_.callbacks) callback->on_pass_begin(run_, pass);

  const auto start = std::chrono::steady_clock::now();
  double elapsed = 0;
  Profile* const profile = mode == Mode::train ? learner_.runtime.profile : nullptr;
  for (Index index = 0; index < learner_.data.batches(mode); ++index) {
    const Interval places = learner_.data.batch(mode, index);
    for (const auto& callback : job_.callbacks) callback->on_step_begin(run_, pass, places);
    const bool is_last = index + 1 == learner_.data.batches(mode);
    const Interval next = is_last ? Interval() : learner_.data.batch(mode, index + 1);
    if (profile != nullptr) profile->begin_step();
    const std::vector<Array> outputs = learner_.run(purpose_of(mode), mode, places, next);
    if (profile != nullptr) profile->end_step();
    pass.samples += places.size();
    for (int i = 0; i < count_of(pass.sums); ++i) {
      pass.sums[i] += outputs[i].values[0] * static_cast<double>(places.size());
    }
    const std::chrono::duration<double> now = std::chrono::steady_clock::now() - start;
    pass.seconds.push_back(now.count() - std::exchange(elapsed, now.count()));
    if (mode != Mode::train) continue;
    for (const auto& callback : job_.callbacks) callback->on_step_end(run_, pass, outputs);
    ++learner_.step;
    history_.steps.push_back({outputs[0].values[0], pass.seconds.back()});
    show_progress(pass, elapsed);
  }
  for (const auto& callback : job_.callbacks) callback->on_pass_end(run_, pass);
}

void Trainer::show_progress(const Pass& pass, double seconds) {
  const double rate = static_cast<double>(pass.samples) / seconds;
  const double samples_left = static_cast<double>(job_.epochs - pass.epoch) *
                                  static_cast<double>(job_.data.samplers.at(Mode::train).size()) -
                              static_cast<double>(pass.samples);
  run_.console.show({pass.epoch + 1, job_.epochs, std::ssize(pass.seconds),
                     learner_.data.batches(Mode::train), pass.objective(), rate,
                     samples_left / rate});
}

}  // namespace tilewise
