#pragma once

#include "lbann/model_state.hpp"
#include "lbann/settings.hpp"
#include "train/callback.hpp"
#include "train/variable_io.hpp"

namespace tilewise {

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

/// It must be the last callback, since it must see the weights that the step will.
std::unique_ptr<Callback> make_curvature_updater(const proto::KFAC& config,
                                                 const CallbackSetup& setup);

/// A stream that differs between trainers, even where they start alike.
RandomStream personal_stream(const Model& model);
/// A path, or a prefix, for this trainer alone: trainers after the first add their number.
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
/// Rejects a list with an unknown layer.
Names known_layers(const std::string& list, const Model& model);
/// The number of mini-batches of its mode that come before it.
Index step_of(const StepRunner& runner, const MiniBatch& batch);

/// The experiment's callbacks. Those that Tilewise lacks are refused by name.
Callbacks make_callbacks(const CallbackSetup& setup);

}  // namespace tilewise
