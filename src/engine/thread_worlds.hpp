#pragma once

#include "comm/in_process.hpp"
#include "engine/world.hpp"

namespace tilewise {

/// A job of ranks within this process, for long calls: each `run` starts the threads anew, and rank
/// 0 is the calling thread. They are placed as those of `RankThreads` are.
class ThreadWorlds {
 public:
  explicit ThreadWorlds(int ranks);

  /// As `InProcessJob::run`. The caller gets its processors back.
  void run(const std::function<void(World&)>& body);

 private:
  InProcessJob job_;
  std::vector<std::unique_ptr<World>> worlds_;
};

}  // namespace tilewise
