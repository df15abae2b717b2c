#include "lbann/layers/registry.hpp"

namespace tilewise {

const LayerKinds& all_layer_kinds() {
  static const LayerKinds kinds = [] {
    LayerKinds all;
    for (const auto family :
         {activation_layers, chance_layers, extension_layers, image_layers, indexing_layers,
          linear_layers, loss_layers, normalization_layers, operator_layers, ranking_layers,
          recurrent_layers, resizing_layers, routing_layers, shape_layers, source_layers,
          spectral_layers, statistics_layers, stored_graph_layers, window_layers}) {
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
  ensure(found != kinds.end(), "a layer of the schema has no definition");
  return *found;
}

}  // namespace tilewise
