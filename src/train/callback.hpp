#pragma once

#include <filesystem>

#include <nlohmann/json_fwd.hpp>

#include "io/event_log.hpp"
#include "train/console.hpp"
#include "train/history.hpp"
#include "train/learner.hpp"
#include "train/settings.hpp"

namespace tilewise {

/// What callbacks may look at and act on.
struct Run {
  Learner& learner;
  Console& console;
  History& history;
  Notices& notices;
  /// By folder.
  std::map<std::string, EventLog> boards;

  /// One rank writes the files that callbacks make.
  bool is_writer() const { return learner.runtime.communicator.rank() == 0; }
  /// For the writer. The first call for a folder must come before this run's first step.
  EventLog& board(const std::string& folder) {
    return boards.try_emplace(folder, folder, learner.step + 1).first->second;
  }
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

  /// A callback with state keeps it in checkpoints, under a key of its own, which may be missing.
  virtual void save(nlohmann::json& /*states*/) const {}
  virtual void restore(const nlohmann::json& /*states*/) {}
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
std::unique_ptr<Callback> make_weights_loader(const std::string& folder);
std::unique_ptr<Callback> make_board(const std::string& folder, const CallbackSetup& setup);
std::unique_ptr<Callback> make_metrics_table(const std::string& path);

/// 0 stands for 1.
Index checked_interval(Index interval, std::string_view field);
/// Rejects a name that would lead out of a folder.
std::string for_a_path(const std::string& name);
/// As in "out/trainer0".
std::filesystem::path trainer_folder(const std::string& root, const Model& model);
/// Makes a file's folder, and fails now if writing it would.
void prepare_path(const Run& run, const std::filesystem::path& path);
/// Rejects a list with an unknown layer.
Names known_layers(const std::string& list, const Model& model);
/// The mini-batches of its mode that come before it.
Index step_of(const Data& data, const MiniBatch& batch);

/// The experiment's callbacks. Those that are not implemented are refused by name.
Callbacks make_callbacks(const CallbackSetup& setup);

}  // namespace tilewise
