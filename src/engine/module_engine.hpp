#pragma once

#include <mutex>

#include "engine/engine.hpp"
#include "engine/rank_threads.hpp"

namespace tilewise {

struct ModuleOptions {
  int ranks = 1;
  /// The ranks are the processes of the launcher's job, and not threads of this one.
  bool joins_job = false;
  DType storage = DType::f32;
  /// For each rank.
  DeviceOptions devices;
  /// The GPU that has the caller's tensors. Rank threads take it and those after it.
  int first_gpu = 0;

  Device device() const { return devices.uses_gpu ? Device::gpu : Device::cpu; }
};

/// This process's ranks for the functions of one compiled module, which run one at a time.
class ModuleEngine {
 public:
  using Body = std::function<void(Runtime& runtime, int local_rank)>;

  /// While rank threads run, the calling thread calls `poll`, which may throw to stop them.
  explicit ModuleEngine(const ModuleOptions& options, std::function<void()> poll = {},
                        const gpu::Allocator& allocator = {});
  ModuleEngine(const ModuleEngine&) = delete;
  ModuleEngine& operator=(const ModuleEngine&) = delete;
  ~ModuleEngine();

  const ModuleOptions& options() const { return options_; }
  int local_ranks() const { return count_of(engines_); }
  Runtime& runtime(int local_rank) { return engines_[local_rank]->runtime(); }

  /// What the back ends have had to tell the user since the last call.
  Names take_notices();

  /// Gets the fraction of a run out of core that is done, a few times a second.
  std::function<void(double)> on_progress;

  /// Runs `body` on each of this process's ranks, after `prepare` on the calling thread.
  void run(const Body& body, const std::function<void()>& prepare = {});

  /// What all processes of a job must have in common, and the error for two ranks that do not.
  struct Digest {
    std::size_t value;
    std::string_view complaint;
  };
  /// Like `run`, for a body that communicates. Under a launcher all processes must come with the
  /// same `title` and digests, or all throw `InputError` before anything runs.
  void run_together(const std::string& title, const std::function<std::vector<Digest>()>& digests,
                    const Body& body, const std::function<void()>& prepare = {});

  /// Runs `release` once no call is under way. It never waits, so any thread may call it, whatever
  /// locks it holds.
  void when_idle(std::function<void()> release);

 private:
  class Turn;

  void release_pending();

  ModuleOptions options_;
  std::function<void()> poll_;
  std::optional<RankThreads> threads_;
  std::vector<std::unique_ptr<Engine>> engines_;
  std::recursive_mutex turn_;
  bool is_running_ = false;
  std::mutex pending_mutex_;
  std::vector<std::function<void()>> pending_;
};

/// Gives all processes of the launcher's job rank 0's contents of each piece of memory.
void broadcast_in_job(const std::vector<std::span<std::byte>>& pieces);

}  // namespace tilewise
