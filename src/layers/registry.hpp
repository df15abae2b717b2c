#pragma once

#include "layers/layer.hpp"

namespace tilewise {

// Each family's file ends with its lines of the registry.
LayerKinds activation_layers();
LayerKinds linear_layers();
LayerKinds loss_layers();
LayerKinds normalization_layers();
LayerKinds operator_layers();
LayerKinds resizing_layers();
LayerKinds routing_layers();
LayerKinds shape_layers();
LayerKinds source_layers();
LayerKinds window_layers();

const LayerKinds& all_layer_kinds();

/// Refuses a kind that is not implemented, by name.
const LayerKind& layer_kind(const Choice& choice);

}  // namespace tilewise
