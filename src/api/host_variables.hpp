#pragma once

#include "api/request.hpp"
#include "io/checkpoint.hpp"
#include "lbann/model/model.hpp"
#include "train/callback.hpp"

namespace tilewise {

/// Variables between runs, on the host. They stay sharded, so they fit wherever a split model does.
/// Those of a CPU share their memory with the runtime, which copies one only to write it.
class HostVariables {
 public:
  bool has(const std::string& name) const { return parts_.contains(name); }
  /// On this rank.
  Index bytes() const;

  /// Takes every variable, and the training state. It does not communicate.
  void take_from(const StepRunner& runner, const Callbacks& callbacks);
  void take_from(const Checkpoint& checkpoint, Communicator& ranks);
  /// Rank 0's values count.
  void set(const std::string& name, const Type& type, const Volume& values, int rank);
  /// Each rank asks `source` for a share.
  void fill(const std::string& name, const Type& type, const EntrySource& source,
            Communicator& ranks);
  /// Also restarts the schedules.
  void forget_optimizer();
  /// Adds the weights that a snapshot lacks, since its model does not use them.
  void complete(Snapshot& snapshot) const;
  /// Rejects a model that would mix trained weights with random ones.
  void require_weights_of(const Model& model) const;

  /// For one of several rank threads, from whole variables. Rank 0 shares their memory.
  HostVariables for_rank(int rank) const;
  /// The reverse: whole variables, from the shards of all ranks.
  static HostVariables joined_from(const std::vector<HostVariables>& ranks);

  /// To offer to a runtime, before `give_to`.
  Shards shards() const;

  // All ranks call these together.

  /// Sets those of the runner's variables that it has. With the same optimizers and callbacks as in
  /// the last training, schedules continue. Otherwise hyperparameters stay as the experiment has
  /// them.
  void give_to(StepRunner& runner, const Callbacks& callbacks = {});
  Tensor whole(const std::string& name, Communicator& ranks) const;
  /// Has no experiment. It is valid while the variables are unchanged.
  Snapshot snapshot() const;

  /// An experiment with just `reader`.
  std::string reader_as_text() const;

  Index step = 0;
  /// The reader of the last training. It has no name if there was none.
  proto::Reader reader;

 private:
  struct Part {
    Type type;
    Box box;
    /// The entries of `box`, or none if another rank has the first copy.
    std::span<const std::byte> entries;
    /// This rank's copy, even if it is not the first.
    Memory memory;
    Index bytes = 0;
    /// Set if `memory` is a runtime's shard.
    std::optional<Distribution> sharding;

    Volume as_volume(const std::string& name) const;
    SharedArray as_shared(const std::string& name) const;
  };

  /// Shares the memory of a variable on the CPU, and copies one from a GPU.
  void take(Variables& variables, const std::string& name);
  /// Rank `rank` of `ranks` takes a slab of the first axis, which `read` writes.
  void take_slab(const std::string& name, const Type& type, int rank, int ranks,
                 const std::function<void(const Box&, Entries)>& read);

  /// The state from which a run continues.
  TrainingState state_for(const StepRunner& runner, bool continues_schedules) const;

  std::map<std::string, Part> parts_;
  TrainingState state_;
  /// The size of the training set that the position in `state_` refers to.
  Index samples_ = 0;
  /// What `schedule_of` gave for the last training, and the states of its callbacks.
  std::string schedule_;
  Json callback_states_ = Json::object();
};

}  // namespace tilewise
