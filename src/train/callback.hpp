#pragma once

#include <filesystem>

#include <nlohmann/json_fwd.hpp>

#include "base/output_files.hpp"
#include "io/event_log.hpp"
#include "train/console.hpp"
#include "train/history.hpp"
#include "train/learner.hpp"
#include "train/settings.hpp"
#include "train/trainer_group.hpp"

namespace tilewise {

struct Snapshot;

/// What callbacks may look at and act on.
struct Run {
  Learner& learner;
  Console& console;
  History& history;
  Notices& notices;
  TrainerGroup& population;
  OutputFiles& outputs;
  /// Runs one whole pass in the midst of training. With `is_public`, callbacks see it.
  std::function<Pass(Mode, Index pass, bool is_public)> evaluate;
  /// By folder.
  std::map<std::string, EventLog> boards;

  /// One rank writes the files that callbacks make.
  bool is_writer() const { return learner.runtime.communicator.rank() == 0; }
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

  /// Before all else, unless the run resumes from a checkpoint.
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
  /// A schedule also gets its state back when a session goes on training in another call.
  virtual bool is_schedule() const { return false; }
  /// For arrays that a checkpoint needs besides the learner's.
  virtual void add_arrays(Snapshot& /*snapshot*/) const {}
};

using Callbacks = std::vector<std::unique_ptr<Callback>>;

/// What a callback is made with, besides its own settings.
struct CallbackSetup {
  const Model& model;
  const Data& data;
  Notices& notices;
  const JobSettings& settings;
};

/// Each kind of callback defines this for its settings, and has a line in `make_callbacks`.
template <class Config>
std::unique_ptr<Callback> make_callback(const Config& config, const CallbackSetup& setup);

/// Those that flags ask for.
std::unique_ptr<Callback> make_weights_loader(const std::string& folder,
                                              const CallbackSetup& setup);
std::unique_ptr<Callback> make_board(const std::string& folder, const CallbackSetup& setup);
std::unique_ptr<Callback> make_metrics_table(const std::string& path);

/// Last of all, since it must see the weights that the step will.
std::unique_ptr<Callback> make_curvature_keeper(const proto::KFAC& config,
                                                const CallbackSetup& setup);

/// Another for each trainer, even where they start alike.
RandomStream personal_stream(const Model& model);
/// A path, or the start of one, that is the trainer's own: further trainers add their number.
std::string personal_path(const std::string& path, const Model& model);
/// As in "model0 (instance 0)".
std::string instance_of(const Run& run);
/// The key of a callback's state in checkpoints.
std::string state_key(const ProtoMessage& config);
/// Rejects weights that no layer uses.
const Weights& used_weights(const std::string& name, const Model& model);
/// Sets each of a variable's entries to a function of itself.
void change_variable(Run& run, const std::string& name,
                     const std::function<double(double)>& change);
/// 0 stands for 1.
Index checked_interval(Index interval, std::string_view field);
/// Rejects a name that would lead out of a folder.
std::string for_a_path(const std::string& name);
/// As in "out/trainer0".
std::filesystem::path trainer_folder(const std::string& root, const Model& model);
/// Makes the folder for files that begin with `path`, and fails now if none can be written.
void prepare_path(const Run& run, const std::filesystem::path& path);
/// The same for a file whose whole name is known. It also fails if that must not be replaced.
void reserve_path(const Run& run, const std::filesystem::path& path, const std::string& use,
                  std::string_view signature = "");
/// Rejects a list with an unknown layer.
Names known_layers(const std::string& list, const Model& model);
/// The mini-batches of its mode that come before it.
Index step_of(const Learner& learner, const MiniBatch& batch);

/// The experiment's callbacks. Those that Tilewise lacks are refused by name.
Callbacks make_callbacks(const CallbackSetup& setup);

}  // namespace tilewise
