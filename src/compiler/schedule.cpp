#include "compiler/schedule.hpp"

#include "base/error.hpp"
#include "compiler/emitter.hpp"
#include "ops/parameter.hpp"

namespace tilewise {
namespace {

/// A value on this rank.
struct Holding {
  /// Has the owned box, and perhaps room for halos around it.
  Tile stored;
  /// Set instead if the value is fed on demand.
  const Input* input = nullptr;
  /// What has been fetched already, so that the filter gradient reuses the forward pass's halos.
  std::vector<std::pair<Distribution, Tile>> fetched;
  /// Likewise for dense copies: the original and the copy.
  std::vector<std::pair<Tile, Tile>> copies;
  /// The boxes that windows over this value need.
  std::vector<const Distribution*> windowed_needs;
};

/// True if the axes lie in `order`, perhaps with gaps, but with none along the innermost.
bool has_rows_in(const AxisOrder& order, const Layout& layout) {
  const Axes axes = significant(order, layout.shape());
  return axes == significant(layout.order(), layout.shape()) &&
         (axes.empty() || layout.strides[axes.back()] == 1);
}

class Scheduler {
 public:
  Scheduler(const Graph& graph, const Partition& partition, const FormatPlan& formats, int rank)
      : graph_(graph),
        partition_(partition),
        formats_(formats),
        emitter_(rank),
        holdings_(graph.value_count()) {}

  Program run() && {
    note_windowed_needs();
    for (int i = 0; i < count_of(graph_.nodes); ++i) {
      emitter_.set_origin(graph_.nodes[i].origin);
      schedule_node(graph_.nodes[i], partition_.tilings[i], formats_.nodes[i]);
    }
    emitter_.set_origin(0);
    std::vector<Tile> outputs;
    outputs.reserve(graph_.outputs.size());
    for (const ValueId value : graph_.outputs) outputs.push_back(snapshot(value));
    std::vector<Tile> replacements;
    replacements.reserve(graph_.updates.size());
    for (const Update& update : graph_.updates) replacements.push_back(snapshot(update.value));
    for (int i = 0; i < count_of(replacements); ++i) {
      emitter_.copy(replacements[i], holdings_[graph_.updates[i].variable].stored);
    }
    return std::move(emitter_).finish(std::move(outputs));
  }

 private:
  int rank() const { return emitter_.rank(); }

  void note_windowed_needs() {
    const auto overlaps = [](const Access& access) {
      return access.window.span() > access.window.stride;
    };
    for (int n = 0; n < count_of(graph_.nodes); ++n) {
      const Tiling& tiling = partition_.tilings[n];
      for (int i = 0; i < count_of(tiling.operands); ++i) {
        if (std::ranges::any_of(tiling.signature.operands[i], overlaps)) {
          holdings_[graph_.nodes[n].operands[i]].windowed_needs.push_back(&tiling.operands[i]);
        }
      }
    }
  }

  void schedule_node(const Node& node, const Tiling& tiling, const Formats& formats) {
    Holding& first_result = holdings_[node.results[0]];
    first_result.input = op_as<Input>(node);
    if (first_result.input != nullptr) return;
    if (const auto* state = op_as<Variable>(node)) {
      first_result.stored =
          emitter_.declare({state->name, graph_.type(node.results[0]), state->initial});
      return;
    }
    std::vector<Tile> operands;
    operands.reserve(node.operands.size());
    for (int i = 0; i < count_of(node.operands); ++i) {
      operands.push_back(
          arranged(node.operands[i], tiling.operands[i], formats.operands[i], formats.dense));
    }
    if (const auto* view = op_as<ViewOp>(node)) {
      first_result.stored = view_of(operands[0], *view, node, tiling, formats);
    } else {
      compute(node, tiling, formats, operands);
    }
  }

  Tile view_of(Tile operand, const ViewOp& view, const Node& node, const Tiling& tiling,
               const Formats& formats) {
    const NodeTypes types(graph_, node);
    const Box box = tiling.results[0].box(rank());
    if (volume(box) == 0) return emitter_.allocate(operand.layout.dtype, box, formats.results[0]);
    operand = operand.part(view.shown(operand.layout.box, box));
    std::optional<Strides> strides = view.strides(types, operand.layout, box);
    if (!strides) {
      operand = emitter_.densify(operand, formats.operands[0]);
      strides = view.strides(types, operand.layout, box);
    }
    if (!strides) internal_error("a dense tensor has no view");
    return {operand.buffer, operand.offset, {operand.layout.dtype, box, *strides}};
  }

  void compute(const Node& node, const Tiling& tiling, const Formats& formats,
               const std::vector<Tile>& operands) {
    const Box loops = tiling.loops.box(rank());
    std::vector<Tile> results;
    for (int i = 0; i < count_of(node.results); ++i) {
      const ValueId value = node.results[i];
      const Box box = tiling.results[i].box(rank());
      const bool allows_gaps = !formats.dense && graph_.shape(value) == tiling.loops.shape;
      Tile& stored = holdings_[value].stored;
      stored = emitter_.allocate(graph_.type(value).dtype,
                                 allows_gaps ? with_halos(value, box) : box, formats.results[i]);
      results.push_back(stored.part(box));
      if (volume(loops) == 0) emitter_.fill(results[i], identity_of(tiling.signature.reduction(i)));
    }
    if (volume(loops) > 0) emitter_.compute(node.op, {graph_, node}, loops, operands, results);
    for (int i = 0; i < count_of(node.results); ++i) {
      complete(node.results[i], results[i], tiling.results[i], tiling.signature.reduction(i));
    }
  }

  /// A result is stored inside the boxes that its readers need, so that only faces move.
  Box with_halos(ValueId value, Box box) const {
    for (const Distribution* need : holdings_[value].windowed_needs) {
      const Box needed = need->box(rank());
      if (need->split == partition_.owned[value].split && volume(intersect(box, needed)) > 0) {
        box = hull(box, needed);
      }
    }
    return box;
  }

  /// Combines the ranks' contributions to a result.
  void complete(ValueId value, const Tile& tile, const Distribution& computed,
                Reduction reduction) {
    const Distribution& owned = partition_.owned[value];
    if (computed.split != owned.split || computed.pieces != owned.pieces) {
      ensure(reduction == Reduction::sum, "only sums can be scattered");
      holdings_[value].stored = emitter_.accumulate(tile, computed, owned, formats_.orders[value]);
    } else if (computed.is_partial()) {
      emitter_.all_reduce(tile, computed.partners(rank()), reduction);
    }
  }

  Tile fetch(ValueId value, const Distribution& need) {
    Holding& holding = holdings_[value];
    for (const auto& [known, tile] : holding.fetched) {
      if (known == need) return tile;
    }
    const AxisOrder& order = formats_.orders[value];
    Tile tile;
    if (holding.input != nullptr) {
      tile = emitter_.allocate(graph_.type(value).dtype, need.box(rank()), order);
      emitter_.feed(holding.input->name, need.shape, tile);
    } else {
      tile = emitter_.redistribute(holding.stored, partition_.owned[value], need, order);
    }
    holding.fetched.emplace_back(need, tile);
    return tile;
  }

  /// This rank's box of `need`, with its axes in `order`.
  Tile arranged(ValueId value, const Distribution& need, const AxisOrder& order, bool dense) {
    Tile tile = fetch(value, need);
    if (tile.layout.is_dense(order) || (!dense && has_rows_in(order, tile.layout))) return tile;
    auto& copies = holdings_[value].copies;
    for (const auto& [original, copy] : copies) {
      if (original == tile && copy.layout.is_dense(order)) return copy;
    }
    return copies.emplace_back(tile, emitter_.densify(tile, order)).second;
  }

  /// All of a value, row-major, where no update can change it.
  Tile snapshot(ValueId value) {
    const Shape& shape = graph_.shape(value);
    const AxisOrder order = row_major_order(count_of(shape));
    Tile tile = arranged(value, Distribution::replicated(shape, graph_.ranks()), order, true);
    if (!emitter_.is_variable(tile)) return tile;
    Tile copy = emitter_.allocate(tile.layout.dtype, tile.layout.box, order);
    emitter_.copy(tile, copy);
    return copy;
  }

  const Graph& graph_;
  const Partition& partition_;
  const FormatPlan& formats_;
  Emitter emitter_;
  std::vector<Holding> holdings_;
};

}  // namespace

Program schedule(const Graph& graph, const Partition& partition, const FormatPlan& formats,
                 int rank) {
  return Scheduler(graph, partition, formats, rank).run();
}

}  // namespace tilewise
