#pragma once

#include <set>

#include "compiler/chains.hpp"
#include "compiler/format.hpp"
#include "compiler/partition.hpp"
#include "compiler/program.hpp"

namespace tilewise {

struct CompileOptions {
  /// Plans that share variables must agree on them. By default the graph's own readers decide.
  std::optional<Homes> homes;
  /// Values are computed again rather than kept, to hold a rank's tiles to about this many bytes.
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

/// The homes that `prepare` would choose.
Homes homes_for(Graph graph);

SplitGraph prepare(Graph graph, const Backends& backends, const CompileOptions& options = {});

/// One rank's program, with its kernels built and its memory planned. It does not communicate, so
/// one process can compile for any rank.
Program compile(const SplitGraph& split, const Backends& backends, int rank);

/// The same without kernels or their workspaces, which is much quicker.
Program sketch(const SplitGraph& split, const Backends& backends, int rank);
/// Turns a sketch into the same program that `compile` gives.
void add_kernels(Program& program, const Backends& backends);

/// What some programs of one rank need together: the largest arenas, and each variable once.
class Footprint {
 public:
  /// The `prefetched` inputs also wait outside the arena: those of one run and of the next, for
  /// each rank that this one reads them for.
  void add(const Program& program, const std::set<std::string>& prefetched = {},
           int ranks_served = 1);
  void add_variable(const std::string& name, Index bytes) { variables_[name] = bytes; }

  Index arena_bytes() const { return arenas_.cpu + arenas_.gpu; }
  Index bytes() const;

 private:
  PerDevice<Index> arenas_;
  Index inbox_bytes_ = 0;
  Index prefetch_bytes_ = 0;
  std::map<std::string, Index> variables_;
};

}  // namespace tilewise
