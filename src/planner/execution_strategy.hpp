#pragma once

#include "compiler/out_of_core.hpp"
#include "planner/graph_source.hpp"

namespace tilewise {

/// Everything that is decided about how a model runs. It changes only the rounding of results.
struct ExecutionStrategy {
  Placement placement;
  CompileOptions options;
  /// Gradient accumulation: larger mini-batches run in micro-batches of this many samples.
  std::optional<Index> micro_batch;
  std::optional<OutOfCore> out_of_core;

  /// What graphs are built for: out of core, a rank for each tile.
  Placement graph_placement() const {
    return out_of_core ? placement.in_tiles(out_of_core->tiles) : placement;
  }
};

/// For cache keys: each is equal for two arguments only if they are.
std::string key_of(const GraphRequest& request);
std::string key_of(const ExecutionStrategy& strategy);

/// One run of a graph, on some of a mini-batch's samples.
struct Part {
  GraphRequest request;
  Interval samples;
};

/// The runs that carry out a request, in order. A separate update comes last, with no samples.
std::vector<Part> parts_of(const GraphRequest& whole, std::optional<Index> micro_batch);

/// The different graphs that some requests need, with how often each runs.
std::vector<std::pair<GraphRequest, Index>> graphs_of(const std::vector<GraphRequest>& requests,
                                                      std::optional<Index> micro_batch);

/// Every weights object, whether or not a graph reads it.
std::vector<Declaration> declare_weights(const GraphSource& model,
                                         const ExecutionStrategy& strategy);

}  // namespace tilewise
