#pragma once

#include "compiler/compile.hpp"
#include "model/model.hpp"

namespace tilewise {

/// Everything that is decided about how a model runs. It changes only the rounding of results.
struct Arrangement {
  Placement placement;
  CompileOptions options;
  /// Larger mini-batches run in parts of this many samples.
  std::optional<Index> micro_batch;
};

/// One run of a graph, on some of a mini-batch's samples.
struct Part {
  GraphRequest request;
  Interval samples;
};

/// The runs that carry out a request, in order. An update of its own comes last, with no samples.
std::vector<Part> parts_of(const GraphRequest& whole, std::optional<Index> micro_batch);

/// The different graphs that some requests need, with how often each runs.
std::vector<std::pair<GraphRequest, Index>> graphs_of(const std::vector<GraphRequest>& requests,
                                                      std::optional<Index> micro_batch);

/// Every weights object, whether or not a graph reads it.
std::vector<Declaration> declare_weights(const Model& model, const Arrangement& arrangement);

}  // namespace tilewise
