#pragma once

#include "api/request.hpp"
#include "io/checkpoint.hpp"
#include "train/learner.hpp"

namespace tilewise {

/// Variables between runs, on the host. Each entry is on one rank, so they fit wherever a split
/// model does.
class Store {
 public:
  bool has(const std::string& name) const { return parts_.contains(name); }
  /// This rank's.
  Index bytes() const;

  /// Every variable, and the count of steps. It does not communicate.
  void take_from(const Learner& learner);
  void take_from(const Checkpoint& checkpoint, Communicator& ranks);
  /// Rank 0's values count.
  void set(const std::string& name, const Type& type, const Volume& values, int rank);
  /// Each rank asks `source` for a share.
  void fill(const std::string& name, const Type& type, const EntrySource& source,
            Communicator& ranks);
  void forget_optimizer();

  // All ranks call these together.

  /// Sets those of the learner's variables that it has, and starts a new round. Hyperparameters
  /// stay as the experiment has them.
  void give_to(Learner& learner) const;
  Tensor whole(const std::string& name, Communicator& ranks) const;
  /// Without its experiment. It lasts while the store is unchanged.
  Snapshot snapshot() const;

  Index step = 0;

 private:
  struct Part {
    Type type;
    Box box;
    /// None if other ranks have it all.
    std::vector<std::byte> entries;

    Volume as_volume(const std::string& name) const;
  };

  /// Rank `rank` of `ranks` takes a slab of the first axis, which `read` writes.
  void take_slab(const std::string& name, const Type& type, int rank, int ranks,
                 const std::function<void(const Box&, Entries)>& read);

  std::map<std::string, Part> parts_;
  /// The epochs that have ended, and the passes over the data that have begun.
  Index epochs_ = 0;
  Index passes_ = 0;
};

}  // namespace tilewise
