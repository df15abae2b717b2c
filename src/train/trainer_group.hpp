#pragma once

#include <optional>
#include "comm/block.hpp"
#include "train/stopped.hpp"

namespace tilewise {

/// A job's trainers, as one rank of one of them sees them. They run on their own, and wait for each
/// other only at meetings. All of a trainer's ranks make each call together.
class TrainerGroup {
 public:
  enum class Reason : std::uint8_t { tournament, figures, trained, done, stopped };

  TrainerGroup(Communicator& job, int ranks_each) : job_(job), own_(job, ranks_each) {}

  /// This trainer's ranks.
  Communicator& own() { return own_; }
  int index() const { return job_.rank() / own_.size(); }
  int size() const { return job_.size() / own_.size(); }

  /// For a `tournament` or for `figures`. It returns false if some trainer has ended instead of
  /// coming, and a tournament throws `Stopped` if one was stopped.
  bool meet(Reason reason);
  /// Waits until none wants another meeting in training.
  void end_training();
  /// Waits for all to end. If any has a `fault`, all throw the first.
  void end(const std::optional<Stopped>& fault);

  // Within a meeting.

  /// Each trainer's number.
  std::vector<double> gather(double own);
  /// Each trainer t takes the text of `sources[t]`, which may be its own.
  std::string pass_on(std::string text, const std::vector<int>& sources);

 private:
  /// For each reason, the number of ranks that have come for it.
  std::array<double, 5> attend(Reason reason);

  Communicator& job_;
  Block own_;
};

}  // namespace tilewise
