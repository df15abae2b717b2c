#include "compiler/recompute.hpp"

#include <set>

#include "ops/contract.hpp"
#include "ops/fused.hpp"
#include "ops/parameter.hpp"

namespace tilewise {
namespace {

/// A byte read or written takes as long as this many matmul FLOPs.
constexpr double work_per_byte = 8;
/// Values this many times smaller than the largest, such as statistics, are always kept.
constexpr Index small_ratio = 256;

/// Storing a product is quicker than recomputing it, so only those this many times as large as
/// either operand are bulky.
constexpr Index bulky_ratio = 16;

/// A value's place with respect to the regions of activation checkpointing.
enum class Checkpointing : std::uint8_t { outside, inside, boundary };

/// By value.
std::vector<Checkpointing> checkpointing_of(const Graph& graph) {
  std::vector<Checkpointing> places(graph.value_count(), Checkpointing::outside);
  std::vector<int> regions(graph.value_count(), 0);
  std::vector<ValueId> roots = axis_range(0, graph.value_count());
  for (const Node& node : graph.nodes) {
    if (node.phase != Phase::forward) continue;
    if (op_as<ViewOp>(node) != nullptr) {
      roots[node.results[0]] = roots[node.operands[0]];
      continue;
    }
    const int region = graph.origins[node.origin].checkpoint;
    for (const ValueId operand : node.operands) {
      if (regions[roots[operand]] != region) places[roots[operand]] = Checkpointing::boundary;
    }
    for (const ValueId result : node.results) {
      regions[result] = region;
      if (region > 0) places[result] = Checkpointing::inside;
    }
  }
  return places;
}

/// By value.
std::vector<bool> bulky_values(const Graph& graph) {
  std::vector<bool> is_bulky(graph.value_count(), false);
  for (const Node& node : graph.nodes) {
    const auto* product = op_as<Contract>(node);
    if (node.phase != Phase::forward || (product == nullptr && op_as<Fused>(node) == nullptr))
      continue;
    for (const ValueId result : node.results) {
      const Index size = entries(graph.shape(result));
      const auto is_small = [&](ValueId value) {
        return bulky_ratio * entries(graph.shape(value)) <= size;
      };
      const auto is_source = [&](ValueId value) {
        return is_bulky[value] && entries(graph.shape(value)) == size;
      };
      // A product with weights names its loops.
      is_bulky[result] = product != nullptr
                             ? !product->named && std::ranges::all_of(node.operands, is_small)
                             : std::ranges::any_of(node.operands, is_source);
    }
  }
  return is_bulky;
}

/// By value: whether the backward pass recomputes it under any budget.
std::vector<bool> always_recomputed(const Graph& graph) {
  std::vector<bool> chosen = bulky_values(graph);
  const std::vector<Checkpointing> places = checkpointing_of(graph);
  for (ValueId value = 0; value < graph.value_count(); ++value)
    chosen[value] = chosen[value] || places[value] == Checkpointing::inside;
  return chosen;
}

/// What is known about a value of the original graph.
struct Tracked {
  /// Computes this value, and as few others as its node can.
  Node recipe;
  double work = 0;
  /// The value whose buffer it aliases: itself, unless it is a view.
  ValueId root = no_value;
  Index bytes = 0;
  bool is_kept = false;
  /// The nodes that read its memory, in ascending order.
  std::vector<int> readers;
  /// Its latest copy in the new graph and, for a view, the operand of that.
  ValueId copy = no_value;
  ValueId viewed = no_value;
  bool is_resident = false;
  int locks = 0;
  /// The last search that visited it.
  Index search = 0;
};

/// Simulates the graph under the budget, and records the nodes that it has to run.
class Recomputer {
 public:
  Recomputer(Graph& graph, const Partition& partition, Index budget)
      : graph_(graph),
        budget_(budget),
        values_(graph.value_count()),
        is_transient_(always_recomputed(graph)) {
    for (int n = 0; n < count_of(graph.nodes); ++n) track(n, partition);
    const Index largest = std::ranges::max_element(values_, {}, &Tracked::bytes)->bytes;
    for (Tracked& value : values_) value.is_kept |= value.bytes * small_ratio < largest;
    const std::vector<Checkpointing> places = checkpointing_of(graph);
    for (ValueId id = 0; id < graph.value_count(); ++id)
      values_[id].is_kept |= places[id] == Checkpointing::boundary;
    std::vector<ValueId> lasting = graph.outputs;
    for (const Update& update : graph.updates) lasting.push_back(update.value);
    for (const ValueId value : lasting) {
      root_of(value).is_kept = true;
      root_of(value).readers.push_back(count_of(graph.nodes));
    }
  }

  std::vector<Node> run() && {
    for (now_ = 0; now_ < count_of(graph_.nodes); ++now_) {
      const Node& node = graph_.nodes[now_];
      play(node, node.results);
      for (const ValueId value : std::exchange(touched_, {})) {
        if (values_[value].is_resident && !is_wanted_soon(value)) drop(value);
      }
    }
    return std::move(played_);
  }

 private:
  static constexpr int never = std::numeric_limits<int>::max();

  Tracked& root_of(ValueId value) { return values_[values_[value].root]; }

  bool is_wanted_soon(ValueId value) const {
    const int next = next_read(value, now_ + 1);
    if (next == never) return false;
    return !is_transient_[value] || values_[value].is_kept ||
           graph_.nodes[next].phase == graph_.nodes[now_].phase;
  }

  void track(int n, const Partition& partition) {
    const Node& node = graph_.nodes[n];
    const Tiling& tiling = partition.tilings[n];
    const bool is_view = op_as<ViewOp>(node) != nullptr;
    const bool is_variable = op_as<Variable>(node) != nullptr;
    for (const ValueId operand : node.operands) root_of(operand).readers.push_back(n);
    for (int i = 0; i < count_of(node.results); ++i) {
      const ValueId id = node.results[i];
      Tracked& value = values_[id];
      value.recipe = {node.op, node.operands, node.results, node.origin};
      if (const auto* fused = op_as<Fused>(node)) {
        const auto [op, operands] = fused->only({i});
        value.recipe = {op, select(node.operands, operands), {id}, node.origin};
      }
      value.root = is_view ? values_[node.operands[0]].root : id;
      // After a yield, the caller's inputs cannot be read again.
      const bool is_fed_once = graph_.yield && op_as<Input>(node) != nullptr;
      value.is_kept = is_variable || is_fed_once || node.phase != Phase::forward;
      if (is_view || is_variable) continue;
      value.bytes = entries(partition.owned[id].largest_tile()) * size_of(graph_.type(id).dtype);
      Index traffic = value.bytes;
      for (const ValueId operand : value.recipe.operands) traffic += root_of(operand).bytes;
      value.work =
          tiling.signature.work * static_cast<double>(entries(tiling.loops.largest_tile())) +
          work_per_byte * static_cast<double>(traffic);
      allowance_ += 2 * value.work;
    }
  }

  /// Runs a node on the latest copies of its operands, and names its results `copies`.
  void play(Node node, const std::vector<ValueId>& copies) {
    const std::vector<ValueId> operands = node.operands;
    for (const ValueId operand : operands) ++root_of(operand).locks;
    for (ValueId& operand : node.operands) operand = present_copy(operand);
    for (int i = 0; i < count_of(copies); ++i) {
      Tracked& value = values_[node.results[i]];
      value.copy = copies[i];
      if (value.root != node.results[i]) value.viewed = node.operands[0];
      resident_bytes_ += value.bytes;
    }
    make_room();
    for (const ValueId value : node.results) {
      values_[value].is_resident = true;
      if (values_[value].bytes > 0 && !values_[value].is_kept) droppable_.insert(value);
      touched_.push_back(value);
    }
    for (const ValueId operand : operands) {
      --root_of(operand).locks;
      touched_.push_back(values_[operand].root);
    }
    node.results = copies;
    node.phase = graph_.nodes[now_].phase;
    played_.push_back(std::move(node));
  }

  ValueId present_copy(ValueId id) {
    const Tracked& value = values_[id];
    const bool is_present = value.root == id
                                ? value.is_kept || value.is_resident
                                : value.viewed == present_copy(value.recipe.operands[0]);
    if (!is_present) {
      allowance_ -= value.work;
      std::vector<ValueId> copies;
      for (const ValueId result : value.recipe.results) {
        if (values_[result].is_resident) drop(result);
        copies.push_back(graph_.add_twin(result));
      }
      play(value.recipe, copies);
    }
    return value.copy;
  }

  void drop(ValueId value) {
    values_[value].is_resident = false;
    droppable_.erase(value);
    resident_bytes_ -= values_[value].bytes;
  }

  /// Evicts the values that free the most bytes, for the longest, at the least recomputation.
  void make_room() {
    while (resident_bytes_ > budget_ && allowance_ > 0) {
      ValueId victim = no_value;
      double least_regret = std::numeric_limits<double>::infinity();
      for (const ValueId id : droppable_) {
        const Tracked& value = values_[id];
        if (value.locks > 0) continue;
        const int next = next_read(id, now_);
        const double saving = static_cast<double>(value.bytes) * (next - now_ + 1.0);
        const double regret = work_to_repeat(id, next, least_regret * saving) / saving;
        if (regret < least_regret) std::tie(victim, least_regret) = std::pair(id, regret);
      }
      if (victim == no_value) return;
      drop(victim);
    }
  }

  int next_read(ValueId value, int from) const {
    const std::vector<int>& readers = values_[value].readers;
    const auto next = std::ranges::lower_bound(readers, from);
    return next == readers.end() ? never : *next;
  }

  /// Includes the operands that will have been freed by node `when`. Counting stops past `bound`.
  double work_to_repeat(ValueId id, int when, double bound) {
    double work = 0;
    ++searches_;
    for (std::vector<ValueId> missing = {id}; !missing.empty() && work <= bound;) {
      const Tracked& value = values_[missing.back()];
      missing.pop_back();
      work += value.work;
      for (const ValueId operand : value.recipe.operands) {
        const ValueId root = values_[operand].root;
        const bool stays =
            values_[root].is_kept || (values_[root].is_resident && next_read(root, when) != never);
        if (!stays && std::exchange(values_[root].search, searches_) != searches_)
          missing.push_back(root);
      }
    }
    return work;
  }

  Graph& graph_;
  Index budget_;
  std::vector<Tracked> values_;
  std::vector<bool> is_transient_;
  std::set<ValueId> droppable_;
  /// Read or computed for the present node, and so perhaps dead after it.
  std::vector<ValueId> touched_;
  Index searches_ = 0;
  Index resident_bytes_ = 0;
  /// The remaining budget for recomputation, in FLOPs.
  double allowance_ = 0;
  int now_ = 0;
  std::vector<Node> played_;
};

}  // namespace

void recompute(Graph& graph, const Partition& partition, Index budget) {
  graph.nodes = Recomputer(graph, partition, budget).run();
}

bool always_recomputes(const Graph& graph) {
  return std::ranges::count(always_recomputed(graph), true) > 0;
}

}  // namespace tilewise
