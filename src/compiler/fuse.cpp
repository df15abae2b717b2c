#include "compiler/fuse.hpp"

#include <limits>
#include <map>
#include <optional>
#include <set>

#include "ops/convert.hpp"
#include "ops/fused.hpp"
#include "ops/generate.hpp"
#include "ops/map.hpp"
#include "ops/reduce.hpp"

namespace tilewise {
namespace {

/// Nodes that share these can be fused into one pass over memory.
struct Pass {
  Type type;
  Mesh mesh;
  Device device;

  bool operator==(const Pass&) const = default;
};

/// A node's index. A fusion group runs at that of its last node.
using Place = int;
constexpr Place after_all = std::numeric_limits<Place>::max();

class Fuser {
 public:
  explicit Fuser(Graph& graph)
      : graph_(graph),
        readers_(graph.value_count()),
        constants_(graph.value_count()),
        is_mapped_(graph.value_count(), false),
        groups_(graph.nodes.size()) {
    for (const ValueId value : graph.outputs) readers_[value].insert(after_all);
    for (const ValueId value : graph.due_at_yield()) due_at_yield_.insert(value);
    // A variable is kept even if it is only written.
    for (const auto [variable, value] : graph.updates) {
      for (const ValueId kept : {variable, value}) readers_[kept].insert(after_all);
    }
    for (const Node& node : graph.nodes) {
      if (const auto* fill = op_as<Constant>(node)) constants_[node.results[0]] = fill->value;
      is_mapped_[node.results[0]] = instruction_of(node).has_value();
    }
  }

  std::vector<Node> run() {
    for (Place place = count_of(graph_.nodes) - 1; place >= 0; --place) assign(place);
    std::vector<Node> nodes;
    for (Place place = 0; place < count_of(groups_); ++place) {
      if (groups_[place].empty()) continue;
      nodes.push_back(pass_of(place) ? build(place) : graph_.nodes[place]);
    }
    return nodes;
  }

 private:
  /// Without its arguments. A GPU also draws uniform numbers in a pass, and rounds what it maps.
  std::optional<Fused::Instruction> instruction_of(const Node& node) const {
    if (const auto* entrywise = op_as<Map>(node)) return {{entrywise->formula}};
    if (graph_.device(node) == Device::cpu) return std::nullopt;
    const Formula identity = Formula::named("Identity");
    const auto* copy = op_as<Copy>(node);
    if (copy != nullptr && copy->rounding && is_mapped_[node.operands[0]])
      return {{.formula = identity, .rounding = copy->rounding}};
    const auto* draw = op_as<Random>(node);
    if (draw != nullptr && draw->variate == Variate::uniform)
      return {{.formula = identity, .stream = draw->stream.key}};
    return std::nullopt;
  }

  std::optional<Pass> pass_of(Place place) const {
    const Node& node = graph_.nodes[place];
    if (op_as<Reduce>(node) != nullptr)
      return Pass{graph_.type(node.operands[0]), graph_.mesh(node), graph_.device(node)};
    if (!is_mapped_[node.results[0]] && op_as<Constant>(node) == nullptr) return std::nullopt;
    return Pass{graph_.type(node.results[0]), graph_.mesh(node), graph_.device(node)};
  }

  void assign(Place place) {
    const Node& node = graph_.nodes[place];
    // Fused code carries its own copy of each constant.
    if (std::ranges::all_of(node.results, [&](ValueId value) { return readers_[value].empty(); }))
      return;
    const std::optional<Pass> pass = pass_of(place);
    Place group = pass ? choose_group(place, *pass) : place;
    if (due_at_yield_.contains(node.results[0]) && graph_.nodes[group].phase != Phase::forward)
      group = place;
    groups_[group].insert(place);
    for (const ValueId operand : node.operands) {
      if (!pass || !constants_[operand]) readers_[operand].insert(group);
    }
  }

  Place choose_group(Place place, const Pass& pass) const {
    const Node& node = graph_.nodes[place];
    const Place first_reader = *readers_[node.results[0]].begin();
    if (op_as<Reduce>(node) == nullptr) {
      return first_reader != after_all && pass_of(first_reader) == pass ? first_reader : place;
    }
    // A reduction is complete only after its pass, but can share one that reads the same operand.
    for (const Place sibling : readers_[node.operands[0]]) {
      if (sibling < first_reader && pass_of(sibling) == pass) return sibling;
    }
    return place;
  }

  Node build(Place group) {
    const Shape shape = pass_of(group).value_or(Pass{}).type.shape;
    Node fused{nullptr, {}, {}, graph_.nodes[group].origin, graph_.nodes[group].phase};
    Fused::Code code;
    std::map<ValueId, int> registers;
    collect_inputs(group, fused, code, registers);
    for (const Place member : groups_[group]) {
      const Node& node = graph_.nodes[member];
      const ValueId value = node.results[0];
      std::vector<int> arguments;
      arguments.reserve(node.operands.size());
      for (const ValueId operand : node.operands) arguments.push_back(registers.at(operand));
      const auto* reduce = op_as<Reduce>(node);
      if (std::optional<Fused::Instruction> instruction = instruction_of(node)) {
        const bool is_broadcast = *instruction == Fused::Instruction{Formula::named("Identity")};
        registers[value] = is_broadcast ? arguments[0] : code.registers();
        instruction->arguments = arguments;
        if (!is_broadcast) code.instructions.push_back(std::move(*instruction));
      }
      if (readers_[value] == std::set{group}) {
        fused.absorbed.push_back(value);
        continue;
      }
      fused.results.push_back(value);
      code.results.push_back(reduce != nullptr
                                 ? Fused::Result{arguments[0], reduce->reduction, reduce->moment}
                                 : Fused::Result{registers.at(value)});
    }
    keep_hints(group, fused, shape);
    fused.op = std::make_shared<Fused>(shape, std::move(code));
    return fused;
  }

  /// Gives the first registers to the group's operands, and the next to its constants.
  void collect_inputs(Place group, Node& fused, Fused::Code& code,
                      std::map<ValueId, int>& registers) const {
    std::set<ValueId> seen;
    std::vector<ValueId> literals;
    for (const Place member : groups_[group]) {
      const Node& node = graph_.nodes[member];
      for (const ValueId operand : node.operands) {
        if (seen.insert(operand).second) {
          (constants_[operand] ? literals : fused.operands).push_back(operand);
        }
      }
      seen.insert(node.results[0]);
      if (constants_[node.results[0]]) literals.push_back(node.results[0]);
    }
    for (const ValueId value : fused.operands) registers[value] = code.operands++;
    for (const ValueId value : literals) {
      registers[value] = code.first_instruction();
      code.constants.push_back(constants_[value].value_or(0));
    }
  }

  /// Values inside a group are never stored, so their sharding hints go to its results, and hints
  /// that refer to them are redirected to an operand.
  void keep_hints(Place group, const Node& fused, const Shape& shape) {
    const auto is_full = [&](ValueId value) { return graph_.shape(value) == shape; };
    const auto full_operand = std::ranges::find_if(fused.operands, is_full);
    Hint latest;
    for (const Place member : groups_[group]) {
      const ValueId value = graph_.nodes[member].results[0];
      if (!is_full(value)) continue;
      Hint& hint = graph_.hints[value];
      if (hint.empty()) hint = latest;
      latest = hint;
      const bool vanishes = std::ranges::count(fused.results, value) == 0;
      if (vanishes && hint.empty() && full_operand != fused.operands.end()) {
        hint.like = *full_operand;
      }
    }
  }

  Graph& graph_;
  /// For each value, the groups that read it.
  std::vector<std::set<Place>> readers_;
  std::vector<std::optional<double>> constants_;
  /// For each value, true if an instruction computes it.
  std::vector<bool> is_mapped_;
  std::set<ValueId> due_at_yield_;
  /// For each place, the nodes that run there.
  std::vector<std::set<Place>> groups_;
};

}  // namespace

void fuse(Graph& graph) { graph.nodes = Fuser(graph).run(); }

}  // namespace tilewise
