#pragma once

#include <set>

#include "compiler/chains.hpp"
#include "compiler/format.hpp"
#include "compiler/partition.hpp"
#include "compiler/program.hpp"

namespace tilewise {

struct CompileOptions {
  /// Programs that share variables must agree on these. By default each variable's consumers
  /// decide.
  std::optional<VariableShardings> variable_shardings;
  /// Activation checkpointing: values are recomputed to keep a rank's tensors within about this
  /// many bytes.
  std::optional<Index> budget;
  Chaining chaining = Chaining::worthwhile;
};

/// A graph after the passes that are the same on every rank.
struct SplitGraph {
  Graph graph;
  Partition partition;
  FormatPlan formats;
  Chaining chaining;
};

/// The shardings that `prepare` would choose.
VariableShardings variable_shardings_for(Graph graph);

SplitGraph prepare(Graph graph, const Backends& backends, const CompileOptions& options = {});

/// One rank's program, with its kernels built and its memory planned. It does not communicate, so
/// one process can compile for any rank.
Program compile(const SplitGraph& split, const Backends& backends, int rank);

/// The same without kernels or their workspaces, which is much quicker.
Program compile_without_kernels(const SplitGraph& split, const Backends& backends, int rank);
/// Just the steps and their buffers, which have no places yet.
Program schedule_steps(const SplitGraph& split, const Backends& backends, int rank);
/// Completes either into the one that `compile` gives.
void add_kernels(Program& program, const Backends& backends);

/// The memory of several programs of one rank: the largest arenas with one frame, and each
/// variable once.
class Footprint {
 public:
  /// The `prefetched` inputs also take memory outside the arena: that of two runs, for each rank
  /// that this one loads them for.
  void add(const Program& program, const std::set<std::string>& prefetched = {},
           int ranks_served = 1);
  void add_variable(const std::string& name, Index bytes) { variables_[name] = bytes; }

  Index arena_bytes() const { return arenas_.cpu + arenas_.gpu; }
  Index bytes() const;

 private:
  PerDevice<Index> arenas_;
  Index staging_bytes_ = 0;
  Index prefetch_bytes_ = 0;
  std::map<std::string, Index> variables_;
};

}  // namespace tilewise
