#pragma once

#include "api/request.hpp"
#include "io/checkpoint.hpp"
#include "train/callback.hpp"

namespace tilewise {

/// Variables between runs, on the host. Each entry is on one rank, so they fit wherever a split
/// model does.
class Store {
 public:
  bool has(const std::string& name) const { return parts_.contains(name); }
  /// This rank's.
  Index bytes() const;

  /// Every variable, and where training stands. It does not communicate.
  void take_from(const Learner& learner, const Callbacks& callbacks);
  void take_from(const Checkpoint& checkpoint, Communicator& ranks);
  /// Rank 0's values count.
  void set(const std::string& name, const Type& type, const Volume& values, int rank);
  /// Each rank asks `source` for a share.
  void fill(const std::string& name, const Type& type, const EntrySource& source,
            Communicator& ranks);
  /// Schedules start again too.
  void forget_optimizer();
  /// Adds the weights that a snapshot lacks, since its model does not use them.
  void complete(Snapshot& snapshot) const;
  /// Rejects a model that would mix trained weights with random ones.
  void require_weights_of(const Model& model) const;

  // All ranks call these together.

  /// Sets those of the learner's variables that it has. With the same optimizers and callbacks as
  /// in the last training, schedules go on. Otherwise hyperparameters stay as the experiment has
  /// them.
  void give_to(Learner& learner, const Callbacks& callbacks = {}) const;
  Tensor whole(const std::string& name, Communicator& ranks) const;
  /// Without its experiment. It lasts while the store is unchanged.
  Snapshot snapshot() const;

  /// An experiment with just `reader`.
  std::string reader_as_text() const;

  Index step = 0;
  /// That of the last training. It has no name if there was none.
  proto::Reader reader;

 private:
  struct Part {
    Type type;
    Box box;
    /// None if other ranks have it all.
    std::vector<std::byte> entries;

    Volume as_volume(const std::string& name) const;
    SharedArray as_shared(const std::string& name) const;
  };

  /// Rank `rank` of `ranks` takes a slab of the first axis, which `read` writes.
  void take_slab(const std::string& name, const Type& type, int rank, int ranks,
                 const std::function<void(const Box&, Entries)>& read);

  /// For a run that takes up the store.
  Standing standing_for(const Learner& learner, bool continues_schedules) const;

  std::map<std::string, Part> parts_;
  Standing standing_;
  /// The number of training samples that `standing_` has a place in.
  Index samples_ = 0;
  /// What `schedule_of` gave for the last training, and the states of its callbacks.
  std::string schedule_;
  Json callback_states_ = Json::object();
};

}  // namespace tilewise
