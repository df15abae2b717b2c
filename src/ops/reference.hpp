#pragma once

#include <map>
#include <string>

#include "base/array.hpp"
#include "ir/graph.hpp"

namespace tilewise {

/// The contents of inputs and variables, by name. Only the order of the entries matters.
using Bindings = std::map<std::string, Array>;

/// Runs a graph slowly, whole and in double precision: the answer that every back end and every
/// split must match. Returns the outputs, and applies the updates to `bindings`.
std::vector<Array> run_reference(const Graph& graph, Bindings& bindings);

}  // namespace tilewise
