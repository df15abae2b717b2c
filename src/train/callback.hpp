#pragma once

#include <filesystem>

#include <nlohmann/json_fwd.hpp>

#include "base/output_files.hpp"
#include "train/console.hpp"
#include "train/event_log.hpp"
#include "train/history.hpp"
#include "train/step_runner.hpp"
#include "train/trainer_group.hpp"

namespace tilewise {

struct Snapshot;

/// What callbacks may look at and act on.
struct Run {
  StepRunner& runner;
  Console& console;
  History& history;
  Notices& notices;
  TrainerGroup& population;
  OutputFiles& outputs;
  /// Runs one whole pass during training. With `is_public`, callbacks see it.
  std::function<Pass(Mode, Index pass, bool is_public)> evaluate;
  /// TensorBoard logs, by folder.
  std::map<std::string, EventLog> boards;

  /// One rank writes the files that callbacks make.
  bool is_writer() const { return runner.runtime.communicator.rank() == 0; }
  /// For the writer. The first call for a folder must come before this run's first step.
  EventLog& board(const std::string& folder);
};

/// Hooks run on every rank, in the order of the file.
class Callback {
 public:
  Callback() = default;
  Callback(const Callback&) = delete;
  Callback& operator=(const Callback&) = delete;
  virtual ~Callback() = default;

  /// Runs first, unless the run resumes from a checkpoint.
  virtual void on_fresh_start(Run& /*run*/) {}
  virtual void on_train_begin(Run& /*run*/) {}
  virtual void on_pass_begin(Run& /*run*/, const Pass& /*pass*/) {}
  /// Before a mini-batch of any pass.
  virtual void on_step_begin(Run& /*run*/, const MiniBatch& /*batch*/) {}
  /// After a training step, with its graph's outputs.
  virtual void on_step_end(Run& /*run*/, const Pass& /*pass*/,
                           const std::vector<Array>& /*outputs*/) {}
  virtual void on_pass_end(Run& /*run*/, const Pass& /*pass*/) {}
  virtual void on_train_end(Run& /*run*/) {}
  /// Last of all, and also after a failure. So it must not communicate.
  virtual void on_exit(Run& /*run*/, const std::exception* /*failure*/) {}

  /// A callback with state keeps it in checkpoints, under a key of its own, which may be missing.
  virtual void save(nlohmann::json& /*states*/) const {}
  virtual void restore(const nlohmann::json& /*states*/) {}
  /// A schedule's state is also restored when a session continues training in another call.
  virtual bool is_schedule() const { return false; }
  /// For arrays that a checkpoint needs besides the runtime's variables.
  virtual void add_arrays(Snapshot& /*snapshot*/) const {}
};

using Callbacks = std::vector<std::unique_ptr<Callback>>;

/// A row for each pass, as CSV.
std::unique_ptr<Callback> make_metrics_table(const std::string& path);

/// Makes the folder for files that begin with `path`, and fails now if none can be written.
void prepare_path(const Run& run, const std::filesystem::path& path);
/// The same for a file whose whole name is known. It also fails if that must not be replaced.
void reserve_path(const Run& run, const std::filesystem::path& path, const std::string& use,
                  std::string_view signature = "");

}  // namespace tilewise
