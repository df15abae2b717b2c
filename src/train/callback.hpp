#pragma once

#include "train/console.hpp"
#include "train/history.hpp"
#include "train/learner.hpp"

namespace tilewise {

/// What callbacks may look at and act on.
struct Run {
  Learner& learner;
  Console& console;
  History& history;
};

/// Hooks run on every rank, in the order of the file.
class Callback {
 public:
  Callback() = default;
  Callback(const Callback&) = delete;
  Callback& operator=(const Callback&) = delete;
  virtual ~Callback() = default;

  virtual void on_train_begin(Run& /*run*/) {}
  virtual void on_pass_begin(Run& /*run*/, const Pass& /*pass*/) {}
  /// Before the mini-batch at these places of any pass.
  virtual void on_step_begin(Run& /*run*/, const Pass& /*pass*/, Interval /*places*/) {}
  /// After a training step, with its graph's outputs.
  virtual void on_step_end(Run& /*run*/, const Pass& /*pass*/,
                           const std::vector<Array>& /*outputs*/) {}
  virtual void on_pass_end(Run& /*run*/, const Pass& /*pass*/) {}
  virtual void on_train_end(Run& /*run*/) {}
};

using Callbacks = std::vector<std::unique_ptr<Callback>>;

/// What a callback is made with, besides its own settings.
struct CallbackSetup {
  const Model& model;
  Notices& notices;
  /// How many entries of each weights object a gradient check probes.
  Index gradient_check_limit;
};

std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackPrint&,
                                        const CallbackSetup&);
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackTimer&,
                                        const CallbackSetup&);
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackPrintModelDescription&,
                                        const CallbackSetup&);
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackCheckMetric&,
                                        const CallbackSetup&);
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackCheckGradients&,
                                        const CallbackSetup&);

std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackDumpGradients&,
                                        const CallbackSetup&);

std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackDumpOutputs&,
                                        const CallbackSetup&);

/// The experiment's callbacks. Those that are not implemented are refused by name.
Callbacks make_callbacks(const CallbackSetup& setup);

}  // namespace tilewise
