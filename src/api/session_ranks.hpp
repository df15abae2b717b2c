#pragma once

#include "api/prediction.hpp"
#include "api/session_callback.hpp"
#include "engine/thread_worlds.hpp"

namespace tilewise {

/// What one rank of a session keeps between calls.
struct SessionRank {
  HostVariables store;
  FolderHistory folders;
  /// Caches the functions that earlier calls have compiled.
  std::unique_ptr<Engine> engine;
  /// The latest, until the weights change.
  std::unique_ptr<Prediction> prediction;
  /// The last training has put its variables into `store`, even if it failed.
  bool has_trained = false;

  std::string train(const Request& request, World& world, const std::string& notes);
  Tensor predict(const Request& request, World& world, const std::string& layer);
};

/// The ranks of a split in a process with no launcher. Rank 0 runs on the calling thread, and alone
/// calls the listener. Between calls the session's variables are whole, in its `own` rank.
class SessionThreads {
 public:
  explicit SessionThreads(int ranks) : worlds_(ranks), ranks_(ranks) {}

  int size() const { return count_of(ranks_); }
  std::string train(SessionRank& own, const Request& request, const std::string& notes);
  Tensor predict(const SessionRank& own, const Request& request, const std::string& layer);
  /// For when the session's variables change.
  void forget_prediction();

 private:
  using Body = std::function<void(SessionRank&, World&, const Request&)>;

  void take_variables(const SessionRank& own);
  void run(const Request& request, const Body& body);

  ThreadWorlds worlds_;
  std::vector<SessionRank> ranks_;
};

}  // namespace tilewise
