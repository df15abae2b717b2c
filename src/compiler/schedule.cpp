#include "compiler/schedule.hpp"

#include "base/error.hpp"
#include "compiler/traffic.hpp"
#include "ops/concat.hpp"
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
  /// Likewise for copies in another order, type or place: the original and the copy.
  std::vector<std::pair<Tile, Tile>> copies;
  /// The boxes that windows over this value need.
  std::vector<const Distribution*> windowed_needs;
  /// The concatenations that read it, as nodes and operands.
  std::vector<std::pair<int, int>> concatenations;
  /// It was computed in its place within the one that does.
  bool is_in_place = false;
  /// For a concatenation: `stored` is there already, since a part has been.
  bool has_begun = false;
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
    note_readers();
    for (int n = 0; n < count_of(graph_.nodes); ++n) {
      set_cause(graph_.nodes[n].origin, graph_.nodes[n].phase);
      schedule_node(n);
    }
    set_cause(0, Phase::update);
    std::deque<Distribution> wholes;
    std::vector<Tile> outputs;
    for (const ValueId value : graph_.outputs) {
      const Distribution& need = wholes.emplace_back(
          graph_.gathers_outputs ? Distribution::replicated(graph_.shape(value), graph_.ranks())
                                 : partition_.owned[value]);
      Tile& tile = outputs.emplace_back(
          snapshot(value, need, {graph_.type(value).dtype, formats_.media[value].device}));
      if (!graph_.gathers_outputs && !need.has_first_copy(rank()))
        tile = tile.part(Box(need.shape.size()));
    }
    std::vector<Tile> replacements;
    for (const auto [variable, value] : graph_.updates) {
      replacements.push_back(snapshot(value, partition_.owned[variable], formats_.media[variable]));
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

  void note_readers() {
    const auto overlaps = [](const Access& access) {
      return access.window.span() > access.window.stride || access.reach;
    };
    for (int n = 0; n < count_of(graph_.nodes); ++n) {
      const Tiling& tiling = partition_.tilings[n];
      for (int i = 0; i < count_of(tiling.operands); ++i) {
        Holding& holding = holdings_[graph_.nodes[n].operands[i]];
        if (std::ranges::any_of(tiling.signature.operands[i], overlaps)) {
          holding.windowed_needs.push_back(&tiling.operands[i]);
        }
        if (op_as<Concat>(graph_.nodes[n]) != nullptr) holding.concatenations.emplace_back(n, i);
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
      first_result.stored =
          emitter_.declare({state->name, graph_.type(node.results[0]), state->initial,
                            tiling.results[0], graph_.device(node)});
      return;
    }
    std::vector<Tile> operands;
    operands.reserve(node.operands.size());
    for (int i = 0; i < count_of(node.operands); ++i) {
      const Medium medium{
          factor_type(graph_, node).value_or(formats_.media[node.operands[i]].dtype),
          formats_.media[node.results[0]].device};
      operands.push_back(arranged(node.operands[i], tiling.operands[i], medium, formats.operands[i],
                                  formats.is_dense(i)));
    }
    if (const auto* view = op_as<ViewOp>(node)) {
      first_result.stored = view_of(operands[0], *view, node, tiling, formats);
    } else if (first_result.has_begun) {
      complete_concatenation(n, operands);
    } else {
      compute(n, operands);
    }
  }

  Tile view_of(Tile operand, const ViewOp& view, const Node& node, const Tiling& tiling,
               const Formats& formats) {
    const NodeTypes types(graph_, node);
    const Box box = tiling.results[0].box(rank());
    if (volume(box) == 0)
      return emitter_.allocate(emitter_.medium_of(operand), box, formats.results[0]);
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
      const Distribution& computed = tiling.results[i];
      const bool is_final =
          computed.has_boxes_of(partition_.owned[value]) && !computed.is_partial();
      const bool allows_gaps = is_final && !formats_.nodes[n].is_dense(count_of(operands) + i);
      std::optional<Tile> place = traffic_.place_in_bucket({n, i}, order);
      if (!place && allows_gaps) place = place_in_concatenation(value, box);
      holdings_[value].stored =
          place ? *place
                : emitter_.allocate(formats_.media[value],
                                    allows_gaps ? with_halos(value, box) : box, order);
      results.push_back(holdings_[value].stored.part(box));
      if (is_idle) emitter_.fill(results[i], identity_of(tiling.signature.reduction(i)));
    }
    if (!is_idle) emitter_.compute(node.op, {graph_, node}, loops, operands, results);
    for (int i = 0; i < count_of(node.results); ++i) {
      traffic_.combine({n, i}, results[i], formats_.orders[node.results[i]]);
    }
  }

  /// Where a part goes in this rank's tile of a concatenation, in the part's own coordinates.
  Tile slot_of(int n, int part, const Box& box) const {
    const auto& concat = *op_as<Concat>(graph_.nodes[n]);
    Box shifted = box;
    shifted[concat.axis] = {box[concat.axis].begin + concat.starts[part],
                            box[concat.axis].end + concat.starts[part]};
    Tile slot = holdings_[graph_.nodes[n].results[0]].stored.part(shifted);
    slot.layout.box = box;
    return slot;
  }

  /// Lets a value be computed straight into the concatenation that it is a part of.
  std::optional<Tile> place_in_concatenation(ValueId value, const Box& box) {
    Holding& holding = holdings_[value];
    if (holding.concatenations.size() != 1 || with_halos(value, box) != box) return std::nullopt;
    const auto [n, part] = holding.concatenations[0];
    const Node& node = graph_.nodes[n];
    const Tiling& tiling = partition_.tilings[n];
    const ValueId whole = node.results[0];
    Index filled = 0;
    for (const ValueId operand : node.operands) filled += entries(graph_.shape(operand));
    if (filled < entries(graph_.shape(whole)) || formats_.orders[value] != formats_.orders[whole] ||
        formats_.media[value] != formats_.media[whole] || volume(box) == 0 ||
        tiling.operands[part].box(rank()) != box) {
      return std::nullopt;
    }
    if (!std::exchange(holdings_[whole].has_begun, true)) {
      holdings_[whole].stored =
          emitter_.allocate(formats_.media[whole], with_halos(whole, tiling.results[0].box(rank())),
                            formats_.orders[whole]);
    }
    holding.is_in_place = true;
    return slot_of(n, part, box);
  }

  void complete_concatenation(int n, const std::vector<Tile>& parts) {
    for (int i = 0; i < count_of(parts); ++i) {
      if (!holdings_[graph_.nodes[n].operands[i]].is_in_place)
        emitter_.copy(parts[i], slot_of(n, i, parts[i].layout.box));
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

  /// `need` must outlive the run. An input is fed to the device that first asks for it.
  Tile fetch(ValueId value, const Distribution& need, Device device) {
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
      tile = emitter_.allocate({graph_.type(value).dtype, device}, need.box(rank()), order);
      emitter_.feed(holding.input->name, need.shape, tile);
    } else {
      tile = traffic_.fetch(value, holding.stored, need, order);
    }
    holding.fetched.push_back({&need, phase_, tile});
    return tile;
  }

  /// This rank's box of `need`, with its axes in `order`.
  Tile arranged(ValueId value, const Distribution& need, Medium medium, const AxisOrder& order,
                bool dense) {
    Tile tile = fetch(value, need, medium.device);
    const bool is_in_order =
        tile.layout.is_dense(order) || (!dense && has_rows_in(order, tile.layout));
    if (is_in_order && emitter_.medium_of(tile) == medium) return tile;
    auto& copies = holdings_[value].copies;
    for (const auto& [original, copy] : copies) {
      if (original == tile && copy.layout.is_dense(order) && emitter_.medium_of(copy) == medium)
        return copy;
    }
    return copies.emplace_back(tile, emitter_.densify(tile, order, medium)).second;
  }

  /// This rank's box of `need`, row-major, where no update can change it.
  Tile snapshot(ValueId value, const Distribution& need, Medium medium) {
    const AxisOrder order = row_major_order(count_of(need.shape));
    Tile tile = arranged(value, need, medium, order, true);
    if (!emitter_.is_variable(tile)) return tile;
    Tile copy = emitter_.allocate(medium, tile.layout.box, order);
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
