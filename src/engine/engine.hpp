#pragma once

#include "base/context.hpp"
#include "engine/device_options.hpp"
#include "engine/function.hpp"
#include "engine/lru_cache.hpp"
#include "planner/execution_strategy.hpp"

namespace tilewise {

class Devices;

/// One rank's devices and runtime, with the cache of its compiled functions.
class Engine {
 public:
  /// All ranks construct theirs together. `place_on_host` picks the GPU. It keeps a reference to
  /// `ranks`.
  explicit Engine(Communicator& ranks, const DeviceOptions& options = {}, int place_on_host = 0,
                  const gpu::Allocator& allocator = {});
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  Runtime& runtime() { return runtime_; }
  const DeviceOptions& options() const { return options_; }
  /// The GPU's name and transport, or nothing.
  std::string gpu_description() const;
  /// What the back ends have to tell the user.
  Notices& notices() { return notices_; }

  /// The function that is cached under `key`, or else that of `build()`. The key must cover all
  /// that the graph and the options depend on.
  std::shared_ptr<Function> function(const std::string& key, const std::function<Graph()>& build,
                                     const FunctionOptions& options = {});
  /// Likewise for the planner's decisions. `choose` may communicate, so all ranks call this
  /// together.
  ExecutionStrategy strategy(const std::string& key,
                             const std::function<ExecutionStrategy()>& choose);
  void clear_cache();
  /// The number of functions compiled so far.
  Index compilations() const { return compilations_; }

 private:
  static constexpr std::size_t cache_capacity = 32;

  DeviceOptions options_;
  Notices notices_;
  std::unique_ptr<Devices> devices_;
  Runtime runtime_;
  LruCache<std::shared_ptr<Function>> functions_{cache_capacity};
  LruCache<ExecutionStrategy> strategies_{cache_capacity};
  Index compilations_ = 0;
};

}  // namespace tilewise
