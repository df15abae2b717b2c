#pragma once

#include "lbann/layers/layer.hpp"

namespace tilewise {

// Each family's source file ends with its registry entries.
LayerKinds activation_layers();
LayerKinds chance_layers();
LayerKinds extension_layers();
LayerKinds image_layers();
LayerKinds indexing_layers();
LayerKinds linear_layers();
LayerKinds loss_layers();
LayerKinds normalization_layers();
LayerKinds operator_layers();
LayerKinds ranking_layers();
LayerKinds recurrent_layers();
LayerKinds resizing_layers();
LayerKinds routing_layers();
LayerKinds shape_layers();
LayerKinds source_layers();
LayerKinds spectral_layers();
LayerKinds statistics_layers();
LayerKinds stored_graph_layers();
LayerKinds window_layers();

const LayerKinds& all_layer_kinds();

const LayerKind& layer_kind(const Choice& choice);

}  // namespace tilewise
