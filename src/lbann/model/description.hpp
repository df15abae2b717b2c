#pragma once

#include <functional>

#include "base/array.hpp"
#include "lbann/model/model.hpp"

namespace tilewise {

/// Each layer with its settings, shapes, types and operators; then the weights, objective and
/// metrics.
std::string describe(const Model& model);

/// Graphviz shows this as it is, between quotes.
std::string dot_label(std::string_view text);
/// The layers and their edges, for Graphviz.
std::string as_dot(const Model& model);

/// The model's experiment in one piece, with every name, edge and weights object explicit. With
/// `values`, which gives weights in row-major order, those become the initial values.
proto::LbannPB to_experiment(const Model& model,
                             const std::function<Array(const Weights&)>& values = nullptr);

}  // namespace tilewise
