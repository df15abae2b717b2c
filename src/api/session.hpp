#pragma once

#include "api/request.hpp"

namespace tilewise {

/// A model's weights and its optimizer's state, which last from one call to the next. Each call
/// brings an experiment, whose weights take the session's values by name.
///
/// Under an MPI launcher all ranks make the same calls, except for those that are static. Bad input
/// throws `InputError`. A call that fails on just some ranks ends the job. With no launcher, the
/// ranks of a request's `--split` are threads.
class Session {
 public:
  Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  /// Trains, validates and tests as `tilewise train` does, and returns the report. The steps that
  /// come before a failure are kept, unless training has diverged.
  std::string train(const Request& request);
  /// A layer's outputs for the samples of the "test" reader, whole on every rank.
  Tensor predict(const Request& request, const std::string& layer);

  /// Initializes the weights that a layer needs, unless they have values.
  void initialize(const Request& request, const std::string& layer);
  /// Whole on every rank.
  Tensor weights(const std::string& name);
  /// Rank 0's values count. Doubles stay doubles, and all else becomes floats.
  void set_weights(const std::string& name, const ArrayView& values);
  void forget_optimizer();
  /// The training steps so far.
  Index steps() const;
  /// The text of an experiment with just the reader of the last training, if there has been one.
  std::string training_reader() const;

  /// Writes a checkpoint for `load` and `tilewise predict`, with the training's reader. It replaces
  /// a saved model, but not the checkpoints of a run.
  void save(const std::string& folder, const Request& request);
  /// Loads any checkpoint. It returns JSON with the `layer`, which by default is the prediction,
  /// the `experiment` cut down to what that needs, and the sample shapes of the data's `fields`.
  std::string load(const std::string& folder, const std::string& layer = "",
                   const Listener& listener = {});

  /// The report of `tilewise plan`.
  static std::string plan(const Request& request);
  /// JSON with the number of `samples`, their `orientation`, and the sample shapes of the data's
  /// `fields`. For a layer, it adds that one's sample `shape`, the shapes of the `weights` that it
  /// needs, and the names of those that are `trained`.
  static std::string outline(const Request& request, const std::string& layer = "");

  /// The caller's own text, which checkpoints keep.
  std::string notes;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Does what `tilewise predict` does with these flags. Under a launcher all ranks call it.
void predict_files(const std::vector<std::string>& flags, const Listener& listener = {});

/// This process's rank, and the world size. They start MPI, unless the program has or runs alone.
int world_rank();
int world_size();

}  // namespace tilewise
