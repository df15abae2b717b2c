#include "layers/registry.hpp"

namespace tilewise {

const LayerKinds& all_layer_kinds() {
  static const LayerKinds kinds = [] {
    LayerKinds all;
    for (const auto family :
         {activation_layers, linear_layers, loss_layers, normalization_layers, operator_layers,
          resizing_layers, routing_layers, shape_layers, source_layers, window_layers}) {
      all = joined(all, family());
    }
    return all;
  }();
  return kinds;
}

const LayerKind& layer_kind(const Choice& choice) {
  if (!choice) reject("it has no kind. Add one, such as 'relu {{}}' or 'identity {{}}'.");
  const LayerKinds& kinds = all_layer_kinds();
  const auto found =
      std::ranges::find(kinds, choice.settings->GetDescriptor(), &LayerKind::settings);
  if (found == kinds.end()) {
    refuse(fmt::format("the layer '{}'", choice.name), "docs/layers.md lists those that are.");
  }
  return *found;
}

}  // namespace tilewise
