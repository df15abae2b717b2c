#include "compiler/schedule.hpp"

#include "base/error.hpp"
#include "compiler/traffic.hpp"
#include "ops/parameter.hpp"

namespace tilewise {
namespace {

struct Fetched {
  const Distribution* need;
  Phase phase;
  Tile tile;
};

/// A value on this rank.
struct Holding {
  /// Has the owned box, and perhaps room for halos around it.
  Tile stored;
  /// Set instead if the value is fed on demand.
  const Input* input = nullptr;
  /// What has been fetched already, so that the filter gradient reuses the forward pass's halos.
  std::vector<Fetched> fetched;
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
        traffic_(graph, partition, emitter_),
        holdings_(graph.value_count()) {}

  Program run() && {
    note_windowed_needs();
    for (int n = 0; n < count_of(graph_.nodes); ++n) {
      set_cause(graph_.nodes[n].origin, graph_.nodes[n].phase);
      schedule_node(n);
    }
    set_cause(0, Phase::update);
    std::deque<Distribution> wholes;
    std::vector<Tile> outputs;
    for (const ValueId value : graph_.outputs) {
      wholes.push_back(Distribution::replicated(graph_.shape(value), graph_.ranks()));
      outputs.push_back(snapshot(value, wholes.back()));
    }
    std::vector<Tile> replacements;
    for (const auto [variable, value] : graph_.updates) {
      replacements.push_back(snapshot(value, partition_.owned[variable]));
    }
    for (int i = 0; i < count_of(replacements); ++i) {
      emitter_.copy(replacements[i], holdings_[graph_.updates[i].variable].stored);
    }
    // Results that nothing reads have messages too.
    for (ValueId value = 0; value < graph_.value_count(); ++value) traffic_.total(value);
    Program program = std::move(emitter_).finish(std::move(outputs));
    program.movements = std::move(traffic_.movements);
    for (const Origin& origin : graph_.origins) program.origins.push_back(origin.name);
    return program;
  }

 private:
  int rank() const { return emitter_.rank(); }

  void set_cause(int origin, Phase phase) {
    phase_ = phase;
    traffic_.set_cause(origin, phase);
  }

  void note_windowed_needs() {
    const auto overlaps = [](const Access& access) {
      return access.window.span() > access.window.stride || access.reach;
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

  void schedule_node(int n) {
    const Node& node = graph_.nodes[n];
    const Tiling& tiling = partition_.tilings[n];
    const Formats& formats = formats_.nodes[n];
    Holding& first_result = holdings_[node.results[0]];
    first_result.input = op_as<Input>(node);
    if (first_result.input != nullptr) return;
    if (const auto* state = op_as<Variable>(node)) {
      first_result.stored = emitter_.declare(
          {state->name, graph_.type(node.results[0]), state->initial, tiling.results[0]});
      return;
    }
    std::vector<Tile> operands;
    operands.reserve(node.operands.size());
    for (int i = 0; i < count_of(node.operands); ++i) {
      operands.push_back(
          arranged(node.operands[i], tiling.operands[i], formats.operands[i], formats.is_dense(i)));
    }
    if (const auto* view = op_as<ViewOp>(node)) {
      first_result.stored = view_of(operands[0], *view, node, tiling, formats);
    } else {
      compute(n, operands);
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

  void compute(int n, const std::vector<Tile>& operands) {
    const Node& node = graph_.nodes[n];
    const Tiling& tiling = partition_.tilings[n];
    const Box loops = tiling.loops.box(rank());
    const bool is_idle = volume(loops) == 0;
    std::vector<Tile> results;
    for (int i = 0; i < count_of(node.results); ++i) {
      const ValueId value = node.results[i];
      const AxisOrder& order = formats_.orders[value];
      const Box box = tiling.results[i].box(rank());
      const bool allows_gaps = !formats_.nodes[n].is_dense(count_of(operands) + i) &&
                               graph_.shape(value) == tiling.loops.shape;
      const std::optional<Tile> shared = traffic_.place_in_bucket({n, i}, order);
      holdings_[value].stored =
          shared ? *shared
                 : emitter_.allocate(graph_.type(value).dtype,
                                     allows_gaps ? with_halos(value, box) : box, order);
      results.push_back(holdings_[value].stored.part(box));
      if (is_idle) emitter_.fill(results[i], identity_of(tiling.signature.reduction(i)));
    }
    if (!is_idle) emitter_.compute(node.op, {graph_, node}, loops, operands, results);
    for (int i = 0; i < count_of(node.results); ++i) {
      traffic_.combine({n, i}, results[i], formats_.orders[node.results[i]]);
    }
  }

  /// A result is stored inside the boxes that its readers need, so that only faces move.
  Box with_halos(ValueId value, Box box) const {
    for (const Distribution* need : holdings_[value].windowed_needs) {
      const Box needed = need->box(rank());
      if (need->is_cut_like(partition_.owned[value]) && volume(intersect(box, needed)) > 0) {
        box = hull(box, needed);
      }
    }
    return box;
  }

  /// `need` must outlive the run.
  Tile fetch(ValueId value, const Distribution& need) {
    Holding& holding = holdings_[value];
    if (const auto total = traffic_.total(value)) holding.stored = *total;
    // To keep what was gathered until the backward pass would undo the split.
    const bool is_gathered = need.copies() > partition_.owned[value].copies();
    for (const auto& [known, phase, tile] : holding.fetched) {
      if (*known == need && (!is_gathered || phase == phase_)) return tile;
    }
    const AxisOrder& order = formats_.orders[value];
    Tile tile;
    if (holding.input != nullptr) {
      tile = emitter_.allocate(graph_.type(value).dtype, need.box(rank()), order);
      emitter_.feed(holding.input->name, need.shape, tile);
    } else {
      tile = traffic_.fetch(value, holding.stored, need, order);
    }
    holding.fetched.push_back({&need, phase_, tile});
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

  /// This rank's box of `need`, row-major, where no update can change it.
  Tile snapshot(ValueId value, const Distribution& need) {
    const AxisOrder order = row_major_order(count_of(need.shape));
    Tile tile = arranged(value, need, order, true);
    if (!emitter_.is_variable(tile)) return tile;
    Tile copy = emitter_.allocate(tile.layout.dtype, tile.layout.box, order);
    emitter_.copy(tile, copy);
    return copy;
  }

  const Graph& graph_;
  const Partition& partition_;
  const FormatPlan& formats_;
  Emitter emitter_;
  Traffic traffic_;
  Phase phase_ = Phase::forward;
  std::vector<Holding> holdings_;
};

}  // namespace

Program schedule(const Graph& graph, const Partition& partition, const FormatPlan& formats,
                 int rank) {
  return Scheduler(graph, partition, formats, rank).run();
}

}  // namespace tilewise
