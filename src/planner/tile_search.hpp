#pragma once

#include <functional>

#include "compiler/out_of_core.hpp"
#include "planner/cost_model.hpp"

namespace tilewise {

/// What running out of core is predicted to cost.
struct OutOfCoreReport {
  /// The arena, the variables and the program itself.
  Index bytes = 0;
  Index variable_bytes = 0;
  Index scratch_bytes = 0;
  /// To and from the scratch file, in one run.
  Index moved_bytes = 0;
  Duration time;
};

/// Plans how one rank runs a graph in tiles.
class TileSearch {
 public:
  /// Gives the graph with one rank for each tile of a mesh.
  using Build = std::function<Graph(const Mesh&)>;

  TileSearch(Build build, const Backends& backends)
      : build_(std::move(build)), backends_(backends) {}

  /// True if one step of the graph alone needs more memory, so that no recomputation can help.
  bool has_step_above(Index room) const;
  /// The fewest tiles that leave room for a few of them in memory, if there are any that fit.
  /// They cut an input of this shape, or by default the largest.
  std::optional<OutOfCore> choose(Index room, Shape input = {}) const;
  OutOfCoreReport report(const OutOfCore& plan, const Machine& machine) const;

 private:
  TiledGraph tiled(const Mesh& mesh) const { return {build_(mesh), backends_, {}}; }

  Build build_;
  Backends backends_;
};

}  // namespace tilewise
