#pragma once

#include <optional>
#include "comm/block.hpp"
#include "train/stopped.hpp"

namespace tilewise {

/// A job's trainers, as one rank sees them. They run independently, and synchronize only in one
/// collective, to which each passes a reason. All of a trainer's ranks make each call together.
class TrainerGroup {
 public:
  enum class Reason : std::uint8_t { tournament, figures, trained, done, stopped };

  TrainerGroup(Communicator& job, int ranks_each) : job_(job), own_(job, ranks_each) {}

  /// This trainer's ranks.
  Communicator& own() { return own_; }
  int index() const { return job_.rank() / own_.size(); }
  int size() const { return job_.size() / own_.size(); }

  /// Synchronizes for a `tournament` or for `figures`. It returns false if some trainer has ended
  /// instead, and a tournament throws `Stopped` if one was stopped.
  bool synchronize(Reason reason);
  /// Waits until no trainer synchronizes for training any more.
  void end_training();
  /// Waits for all to end. If any has a `fault`, all throw the first.
  void end(const std::optional<Stopped>& fault);

  // These need all trainers to have synchronized.

  /// An all-gather of one number for each trainer.
  std::vector<double> gather(double own);
  /// Each trainer t takes the text of `sources[t]`, which may be its own.
  std::string pass_on(std::string text, const std::vector<int>& sources);

 private:
  /// The collective. Returns, for each reason, the number of ranks that passed it.
  std::array<double, 5> count_reasons(Reason reason);

  Communicator& job_;
  Block own_;
};

}  // namespace tilewise
