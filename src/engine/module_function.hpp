#pragma once

#include "engine/module_engine.hpp"
#include "planner/graph_planner.hpp"

namespace tilewise {

/// Stored calls, with the order in which a caller passes their tensors.
struct ModuleGraph {
  std::string stored;
  Names inputs;
  /// No other function of the engine may have one of these.
  Names variables;
  Names differentiable;
  /// The input whose entries the cuts follow.
  std::string sharded_input;
};

/// How a module's graph runs. It changes only the rounding of results.
struct ModuleStrategy {
  Mesh mesh;
  /// For activation checkpointing.
  std::optional<Index> budget;
  /// If set, the mesh has the tiles that one rank runs in turn, in an arena of this size.
  std::optional<Index> out_of_core_bytes;
};

/// Plans a module's graph for ranks that need not exist.
class ModulePlanner {
 public:
  ModulePlanner(const ModuleGraph& module, const ModuleOptions& options);
  ModulePlanner(const ModulePlanner&) = delete;
  ModulePlanner& operator=(const ModulePlanner&) = delete;
  ~ModulePlanner();

  /// As `GraphPlanner::choose`.
  std::variant<ModuleStrategy, Index> choose(const std::optional<Mesh>& mesh,
                                             std::optional<Index> room) const;
  /// For one rank, as `TileSearch` has them.
  bool has_step_above(Index room) const { return planner_.tile_search().has_step_above(room); }
  std::optional<ModuleStrategy> choose_tiles(Index room) const;
  GraphReport report(const ModuleStrategy& strategy) const;
  /// Compiles a GPU's kernels into the cache, and says how many there are.
  std::string compile_for(const ModuleStrategy& strategy, int architecture) const;

 private:
  int ranks_;
  std::unique_ptr<Devices> devices_;
  GraphPlanner planner_;
};

/// What a forward pass leaves for its backward pass, on this process's ranks. Any thread may drop
/// it.
class ModuleFrame {
 public:
  explicit ModuleFrame(std::shared_ptr<ModuleEngine> engine);
  ModuleFrame(const ModuleFrame&) = delete;
  ModuleFrame& operator=(const ModuleFrame&) = delete;
  ~ModuleFrame();

 private:
  friend class ModuleFunction;

  std::shared_ptr<ModuleEngine> engine_;
  std::shared_ptr<std::vector<std::optional<Frame>>> frames_;
};

/// A function on whole tensors, however it is split. They are dense and row-major, and are passed
/// by position and address: the caller has checked their types and shapes, and keeps them alive.
///
/// Rank threads read the same variables and inputs, and each writes its part of the results. The
/// processes of a job must pass equal tensors, and each gets all of the results.
///
/// On a GPU, a call is ordered as work on the caller's stream is. With one rank it does not wait.
/// Further rank threads copy the variables and their boxes from the first GPU.
class ModuleFunction {
 public:
  using Addresses = std::vector<std::byte*>;
  /// An input that each rank reads by box.
  struct LazyInput {
    std::function<void(const Layout&, std::byte*)> read;
    /// Equal for two processes only if they read the same entries.
    std::string identity;
  };

  ModuleFunction(std::shared_ptr<ModuleEngine> engine, ModuleGraph module,
                 const ModuleStrategy& strategy);
  ModuleFunction(const ModuleFunction&) = delete;
  ModuleFunction& operator=(const ModuleFunction&) = delete;
  ~ModuleFunction();

  /// `lazy_inputs` replace those of `inputs` with their numbers, and `sinks` those of `outputs`.
  /// Rank threads call a sink at the same time.
  std::unique_ptr<ModuleFrame> forward(const Addresses& variables, const Addresses& inputs,
                                       const std::map<int, LazyInput>& lazy_inputs,
                                       const Addresses& outputs,
                                       const std::map<int, OutputSink>& sinks = {},
                                       gpu::ForeignStream stream = 0);
  void backward(ModuleFrame& frame, bool keeps_frame, const Addresses& variables,
                const Addresses& output_gradients, const Addresses& gradients,
                gpu::ForeignStream stream = 0);
  void release_frames();

  /// Of one frame and of the arena that all functions share, for each of this process's ranks.
  std::vector<std::pair<Index, Index>> bytes() const;
  /// For each kernel of this process's first rank: its predicted seconds on one thread, and its
  /// `busy_threads`.
  std::vector<std::pair<double, double>> busy_threads() const;

 private:
  Function& first() const { return *(*functions_)[0]; }
  /// Null on the CPU.
  gpu::Driver* driver(int rank = 0) const;
  /// Runs `body` on each rank, after adopting the variables.
  void call(const std::string& title,
            const std::function<std::vector<ModuleEngine::Digest>()>& digests,
            const std::function<void(int rank)>& body, const Addresses& variables, bool refreshes,
            gpu::ForeignStream stream);
  void adopt(const Addresses& variables, bool refreshes);
  Tensors views(const Names& names, const Addresses& addresses) const;
  std::vector<TensorView> output_views(const Addresses& addresses) const;
  /// A sample covers just parts of each tensor. On a GPU, all digests are of samples.
  std::size_t digest_of_tensors(const std::vector<TensorView>& tensors, bool is_sample) const;

  std::shared_ptr<ModuleEngine> engine_;
  ModuleGraph module_;
  std::size_t digest_;
  /// The numbers of the variables of which all ranks but the first have copies: those that the
  /// graph updates, or on GPUs, all.
  Axes copied_;
  Addresses adopted_;
  /// By local rank.
  std::shared_ptr<std::vector<std::unique_ptr<Function>>> functions_;
};

}  // namespace tilewise
