#pragma once

#include "ir/graph.hpp"

namespace tilewise {

/// The input that brings the gradient of an output.
std::string output_gradient_name(int index);

/// Appends a yield, and then the gradients of the named inputs and variables as further outputs.
/// Each output of floats gets an input for its gradient, which is sharded as the output is.
void add_backward_pass(Graph& graph, const Names& differentiable);

}  // namespace tilewise
