#pragma once

#include <map>
#include <string>

#include "base/array.hpp"
#include "ir/graph.hpp"

namespace tilewise {

/// The contents of inputs and variables, by name. Their shapes are ignored.
using Bindings = std::map<std::string, Array>;

/// Interprets a graph slowly, unsharded and in double precision: the result that every back end and
/// sharding must match. Returns the outputs, and applies the updates to `bindings`.
std::vector<Array> run_reference(const Graph& graph, Bindings& bindings);

}  // namespace tilewise
