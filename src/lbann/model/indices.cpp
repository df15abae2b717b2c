#include "lbann/model/indices.hpp"

namespace tilewise {
namespace {

using Ranges = std::vector<Interval>;

int place_among_children(const WiredLayer& layer, int child) {
  return static_cast<int>(std::ranges::find(layer.children, child) - layer.children.begin());
}

/// The sample shape that a layer gives to one of its children.
const Shape& shape_for(const Model& model, int layer, int child) {
  const std::vector<Type>& outputs = model.facts(layer).outputs;
  const int place = place_among_children(model.wiring().layers[layer], child);
  return outputs[outputs.size() == 1 ? 0 : place].shape;
}

/// Where ranges of the piece that a slice gives to `child` lie in the slice's input.
Ranges before_slice(const Model& model, int slice, int child, const Ranges& ranges) {
  const WiredLayer& layer = model.wiring().layers[slice];
  const proto::Layer::Slice& config = layer.spec->slice();
  const auto axis = static_cast<int>(config.axis());
  const Shape& shape = shape_for(model, slice, child);
  const Index row = entries(drop_front(shape, axis));
  const Index whole_row = entries(drop_front(shape_for(model, layer.parents[0], slice), axis));
  const Index offset =
      config.slice_points(place_among_children(layer, child)) * (row / shape[axis]);
  Ranges found;
  for (const Interval range : ranges) {
    for (Index at = range.begin; at < range.end;) {
      const Index count = std::min(row - at % row, range.end - at);
      const Index begin = at / row * whole_row + offset + at % row;
      found.push_back({begin, begin + count});
      at += count;
    }
  }
  return found;
}

/// Adds the uses of data by parent number `place` of a layer. Without `use.entries`, all of that
/// parent's are read. With a `use.limit` of 0, they are one-hot.
void follow(const Model& model, int child, int place, IndexUse use, std::vector<IndexUse>& uses) {
  const int number = model.wiring().layers[child].parents[place];
  const WiredLayer& layer = model.wiring().layers[number];
  const proto::Layer& spec = *layer.spec;
  if (model.facts(number).is_complex) return;
  const bool is_whole = use.entries.empty();
  const Ranges all = {{0, entries(shape_for(model, number, child))}};
  if (spec.has_input()) {
    use.field = spec.input().data_field();
    if (is_whole) use.entries = all;
    if (use.limit > 0) uses.push_back(std::move(use));
  } else if (spec.has_one_hot() && use.limit == 0) {
    use.limit = all[0].size();
    use.entries.clear();
    follow(model, number, 0, use, uses);
  } else if (spec.has_slice()) {
    use.entries = before_slice(model, number, child, is_whole ? all : use.entries);
    follow(model, number, 0, use, uses);
  } else if (spec.has_identity() || spec.has_reshape() || spec.has_split() ||
             spec.has_stop_gradient() ||
             (is_whole && (spec.has_permute() || spec.has_concatenation()))) {
    for (int i = 0; i < count_of(layer.parents); ++i) follow(model, number, i, use, uses);
  }
}

}  // namespace

std::vector<IndexUse> label_uses(const Model& model) {
  std::vector<IndexUse> uses;
  for (const int number : model.wiring().order) {
    const WiredLayer& layer = model.wiring().layers[number];
    const proto::Layer& spec = *layer.spec;
    if (!spec.has_cross_entropy() && !spec.has_dice_loss() && !spec.has_dice_score()) continue;
    IndexUse use{.layer = layer.name, .is_label = true};
    if (spec.cross_entropy().use_labels() || spec.dice_loss().use_labels() ||
        spec.dice_score().use_labels()) {
      use.limit = shape_for(model, layer.parents[0], number)[0];
    }
    follow(model, number, count_of(layer.parents) - 1, use, uses);
  }
  return uses;
}

std::vector<IndexUse> token_uses(const Model& model) {
  std::vector<IndexUse> uses;
  for (const int number : model.wiring().order) {
    const WiredLayer& layer = model.wiring().layers[number];
    if (!layer.spec->has_embedding()) continue;
    follow(model, number, 0,
           {.limit = layer.spec->embedding().num_embeddings(), .layer = layer.name}, uses);
  }
  return uses;
}

}  // namespace tilewise
