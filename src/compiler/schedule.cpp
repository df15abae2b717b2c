#include "compiler/schedule.hpp"

#include "base/error.hpp"
#include "compiler/traffic.hpp"
#include "ops/concat.hpp"
#include "ops/convert.hpp"
#include "ops/parameter.hpp"

namespace tilewise {
namespace {

struct Fetched {
  const Distribution* need;
  Phase phase;
  Tile tile;
};

/// A value on this rank.
struct ValueState {
  /// Holds the owned box, and perhaps space for halos around it.
  Tile stored;
  /// Set instead if the value is fed on demand.
  const Input* input = nullptr;
  /// What has been fetched already, so that the filter gradient reuses the forward pass's halos.
  std::vector<Fetched> fetched;
  /// Likewise for copies in another order, type or device: the original and the copy.
  std::vector<std::pair<Tile, Tile>> copies;
  /// Its readers, as nodes and operands.
  std::vector<std::pair<int, int>> readers;
  /// The boxes that windows over this value need.
  std::vector<const Distribution*> windowed_needs;
  /// It was computed directly into the one concatenation that reads it.
  bool is_in_place = false;
  /// For a concatenation: `stored` is allocated already, since a part was computed into it.
  bool has_begun = false;
};

/// True if the axes lie in `order`, perhaps with gaps, but with none along the innermost.
bool has_rows_in(const AxisOrder& order, const Layout& layout) {
  const Axes axes = significant(order, layout.shape());
  return axes == significant(layout.order(), layout.shape()) &&
         (axes.empty() || layout.strides[axes.back()] == 1);
}

/// Moves the feeds of all but the late inputs to before the yield.
void feed_before_yield(Program& program, const Yield& yield) {
  Axes order = axis_range(0, count_of(program.steps));
  std::stable_partition(order.begin() + program.stages()[0].end, order.end(), [&](int step) {
    const auto* feed = std::get_if<steps::Feed>(&program.steps[step].action);
    return feed != nullptr && !yield.late_inputs.contains(feed->name);
  });
  program.select_steps(order);
}

class Scheduler {
 public:
  Scheduler(const Graph& graph, const Partition& partition, const FormatPlan& formats, int rank)
      : graph_(graph),
        partition_(partition),
        formats_(formats),
        emitter_(rank),
        traffic_(graph, partition, emitter_),
        values_(graph.value_count()) {}

  Program run() && {
    note_readers();
    const int end = count_of(graph_.nodes);
    if (graph_.yield) {
      schedule_nodes(0, graph_.yield_position());
      schedule_yield(*graph_.yield);
      schedule_nodes(graph_.yield_position(), end);
    } else {
      schedule_nodes(0, end);
    }
    set_cause(0, Phase::update);
    schedule_outputs(count_of(graph_.outputs));
    if (!graph_.yield) schedule_updates();
    finish_reductions();
    Program program = std::move(emitter_).finish(std::move(outputs_));
    if (graph_.yield) feed_before_yield(program, *graph_.yield);
    program.has_tensors_on_gpu = graph_.has_tensors_on_gpu;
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

  void schedule_nodes(int begin, int end) {
    for (int n = begin; n < end; ++n) {
      set_cause(graph_.nodes[n].origin, graph_.nodes[n].phase);
      schedule_node(n);
      for (const ValueId value : graph_.nodes[n].results) reshard_early(value, n);
    }
  }

  /// Moves a cut as soon as a value exists, if all its readers need that. It takes no more memory,
  /// and leaves no message between the kernels that a reader could be chained with.
  void reshard_early(ValueId value, int producer) {
    const auto& readers = values_[value].readers;
    if (readers.empty() || op_as<Parameter>(graph_.nodes[producer]) != nullptr) return;
    const auto need_of = [&](std::pair<int, int> reader) -> const Distribution& {
      return partition_.tilings[reader.first].operands[reader.second];
    };
    const Node& first = graph_.nodes[readers[0].first];
    const Distribution& need = need_of(readers[0]);
    const Distribution& owned = partition_.owned[value];
    if (first.phase != phase_ || need.copies() > 1 || owned.copies() > 1 ||
        need.is_cut_like(owned) || partition_.tilings[producer].results[0].is_partial() ||
        !std::ranges::all_of(readers, [&](auto reader) { return need_of(reader) == need; }))
      return;
    set_cause(first.origin, first.phase);
    fetch(value, need, graph_.device(first));
  }

  /// Schedules the outputs before number `end` that have not been scheduled.
  void schedule_outputs(int end) {
    for (int i = count_of(outputs_); i < end; ++i) {
      const ValueId value = graph_.outputs[i];
      const Shape& shape = graph_.shape(value);
      const auto sharding = graph_.output_shardings.find(i);
      const bool is_sharded = sharding != graph_.output_shardings.end();
      const bool stays = !is_sharded && !graph_.gathers_outputs;
      const Distribution& need = output_needs_.emplace_back(
          stays ? without_replicas(partition_.owned[value])
                : Distribution::even(
                      shape, is_sharded ? sharding->second : Split{{.sample = graph_.ranks()}}));
      Tile& tile = outputs_.emplace_back(
          snapshot(value, need, {graph_.type(value).dtype, formats_.media[value].device}));
      if (stays && !need.has_first_copy(rank())) tile = tile.part(Box(shape.size()));
    }
  }

  /// Ranks that each have all of a large output share the work of passing it on.
  Distribution without_replicas(const Distribution& owned) const {
    constexpr Index least_entries = Index{1} << 16;
    if (owned.copies() != graph_.ranks() || entries(owned.shape) < least_entries) return owned;
    return Distribution::even(owned.shape, shard(owned.split.mesh, owned.shape));
  }

  void schedule_updates() {
    std::vector<Tile> replacements;
    for (const auto [variable, value] : graph_.updates) {
      replacements.push_back(snapshot(value, partition_.owned[variable], formats_.media[variable]));
    }
    for (int i = 0; i < count_of(replacements); ++i) {
      emitter_.copy(replacements[i], values_[graph_.updates[i].variable].stored);
    }
  }

  /// Completes the sums that are in flight, including those that nothing reads.
  void finish_reductions() {
    for (ValueId value = 0; value < graph_.value_count(); ++value) {
      if (const auto total = traffic_.total(value)) values_[value].stored = *total;
    }
  }

  void schedule_yield(const Yield& yield) {
    set_cause(0, Phase::forward);
    schedule_outputs(yield.outputs);
    // The backward pass must see the variables as the forward pass did.
    std::map<int, int> saved;
    for (const Update& update : graph_.updates) {
      const ValueId variable = update.variable;
      saved[values_[variable].stored.buffer] =
          snapshot(variable, partition_.owned[variable], formats_.media[variable]).buffer;
    }
    schedule_updates();
    finish_reductions();
    emitter_.yield(outputs_, std::move(saved));
  }

  void note_readers() {
    const auto overlaps = [](const Access& access) {
      return access.window.span() > access.window.stride || access.reach;
    };
    for (int n = 0; n < count_of(graph_.nodes); ++n) {
      const Tiling& tiling = partition_.tilings[n];
      for (int i = 0; i < count_of(tiling.operands); ++i) {
        ValueState& held = values_[graph_.nodes[n].operands[i]];
        if (std::ranges::any_of(tiling.signature.operands[i], overlaps)) {
          held.windowed_needs.push_back(&tiling.operands[i]);
        }
        held.readers.emplace_back(n, i);
      }
    }
  }

  void schedule_node(int n) {
    const Node& node = graph_.nodes[n];
    const Tiling& tiling = partition_.tilings[n];
    const Formats& formats = formats_.nodes[n];
    ValueState& first_result = values_[node.results[0]];
    if (const auto* source = op_as<Input>(node)) {
      const ValueId value = node.results[0];
      first_result.input = source;
      if (!source->sharding) return;
      first_result.stored = fetch(value, partition_.owned[value], graph_.device(node));
      first_result.input = nullptr;
      return;
    }
    if (const auto* state = op_as<Variable>(node)) {
      first_result.stored =
          emitter_.declare({state->name, graph_.type(node.results[0]), state->initial,
                            tiling.results[0], graph_.device(node)});
      return;
    }
    std::vector<Tile> operands;
    operands.reserve(node.operands.size());
    for (int i = 0; i < count_of(node.operands); ++i) {
      const Medium medium{formats_.operand_types[n][i], formats_.media[node.results[0]].device};
      operands.push_back(arranged(node.operands[i], tiling.operands[i], medium, formats.operands[i],
                                  formats.is_dense(i)));
    }
    if (const auto* view = op_as<ViewOp>(node)) {
      first_result.stored = view_of(operands[0], *view, node, tiling, formats);
    } else if (const auto* copy = op_as<Copy>(node);
               copy != nullptr && copy->rounding == operands[0].layout.dtype) {
      first_result.stored = operands[0];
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
      values_[value].stored =
          place ? *place
                : emitter_.allocate(formats_.media[value],
                                    allows_gaps ? with_halos(value, box) : box, order);
      results.push_back(values_[value].stored.part(box));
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
    Tile slot = values_[graph_.nodes[n].results[0]].stored.part(shifted);
    slot.layout.box = box;
    return slot;
  }

  /// Lets a value be computed straight into the concatenation that it is a part of.
  std::optional<Tile> place_in_concatenation(ValueId value, const Box& box) {
    ValueState& held = values_[value];
    const auto concatenates = [&](std::pair<int, int> reader) {
      return op_as<Concat>(graph_.nodes[reader.first]) != nullptr;
    };
    if (std::ranges::count_if(held.readers, concatenates) != 1 || with_halos(value, box) != box)
      return std::nullopt;
    const auto [n, part] = *std::ranges::find_if(held.readers, concatenates);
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
    if (!std::exchange(values_[whole].has_begun, true)) {
      values_[whole].stored =
          emitter_.allocate(formats_.media[whole], with_halos(whole, tiling.results[0].box(rank())),
                            formats_.orders[whole]);
    }
    held.is_in_place = true;
    return slot_of(n, part, box);
  }

  void complete_concatenation(int n, const std::vector<Tile>& parts) {
    for (int i = 0; i < count_of(parts); ++i) {
      if (!values_[graph_.nodes[n].operands[i]].is_in_place)
        emitter_.copy(parts[i], slot_of(n, i, parts[i].layout.box));
    }
  }

  /// A result is allocated with the halos that its consumers need, so that only those move.
  Box with_halos(ValueId value, Box box) const {
    for (const Distribution* need : values_[value].windowed_needs) {
      const Box needed = need->box(rank());
      if (need->is_cut_like(partition_.owned[value]) && volume(intersect(box, needed)) > 0) {
        box = hull(box, needed);
      }
    }
    return box;
  }

  /// `need` must outlive the run. An input is fed to the device that first asks for it.
  Tile fetch(ValueId value, const Distribution& need, Device device) {
    ValueState& held = values_[value];
    if (const auto total = traffic_.total(value)) held.stored = *total;
    // Keeping an all-gathered tensor until the backward pass would undo the sharding's saving.
    const bool is_gathered = need.copies() > partition_.owned[value].copies();
    for (const auto& [known, phase, tile] : held.fetched) {
      if (*known == need && (!is_gathered || phase == phase_)) return tile;
    }
    const AxisOrder& order = formats_.orders[value];
    Tile tile;
    if (held.input != nullptr) {
      tile = emitter_.allocate({graph_.type(value).dtype, device}, need.box(rank()), order);
      emitter_.feed(held.input->name, need.shape, tile);
    } else {
      tile = traffic_.fetch(value, held.stored, need, order);
    }
    held.fetched.push_back({&need, phase_, tile});
    return tile;
  }

  /// This rank's box of `need`, with its axes in `order`.
  Tile arranged(ValueId value, const Distribution& need, Medium medium, const AxisOrder& order,
                bool dense) {
    Tile tile = fetch(value, need, medium.device);
    const bool is_in_order =
        tile.layout.is_dense(order) || (!dense && has_rows_in(order, tile.layout));
    if (is_in_order && emitter_.medium_of(tile) == medium) return tile;
    auto& copies = values_[value].copies;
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
  std::vector<ValueState> values_;
  std::deque<Distribution> output_needs_;
  std::vector<Tile> outputs_;
};

}  // namespace

Program schedule(const Graph& graph, const Partition& partition, const FormatPlan& formats,
                 int rank) {
  return Scheduler(graph, partition, formats, rank).run();
}

}  // namespace tilewise
