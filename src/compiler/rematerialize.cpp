#include "compiler/rematerialize.hpp"

#include <bit>

#include "compiler/storage.hpp"
#include "ops/fused.hpp"

namespace tilewise {
namespace {

/// A GPU runs about this many instructions for each entry in the time of one access.
constexpr int most_repeated_instructions = 16;
/// Beyond these, a pass would run out of registers.
constexpr int most_pass_instructions = 96;
constexpr int most_pass_operands = 16;
/// The backward pass may keep this many times a value's bytes in its place.
constexpr double most_kept_ratio = 1.5;

const Fused::Code& code_of(const Node& node) { return op_as<Fused>(node)->code; }

/// A fused node with just some of its results.
Node pruned(const Node& node, const Axes& results) {
  const auto [op, operands] = op_as<Fused>(node)->only(results);
  return {op,
          select(node.operands, operands),
          select(node.results, results),
          node.origin,
          node.phase,
          node.absorbed};
}

/// The place of an item in a list, to which it is added if it is new.
template <class T, class Key = std::identity>
int intern(std::vector<T>& list, const T& item, Key key = {}) {
  const auto place = static_cast<int>(std::ranges::find(list, key(item), key) - list.begin());
  if (place == count_of(list)) list.push_back(item);
  return place;
}

/// `reader`, with the code of `recipe` in place of that one's result. Equal instructions are
/// shared.
Node inlined(const Node& recipe, Node reader) {
  const ValueId value = recipe.results[0];
  const auto bits = [](double number) { return std::bit_cast<std::uint64_t>(number); };
  std::vector<ValueId> operands;
  Fused::Code code;
  for (const Node* part : {&std::as_const(reader), &recipe}) {
    for (const ValueId operand : part->operands) {
      if (operand != value) intern(operands, operand);
    }
    for (const double constant : code_of(*part).constants) intern(code.constants, constant, bits);
  }
  code.operands = count_of(operands);
  int computed = 0;
  for (const Node* part : {&recipe, &std::as_const(reader)}) {
    Axes registers;
    for (const ValueId operand : part->operands)
      registers.push_back(operand == value ? computed : intern(operands, operand));
    for (const double constant : code_of(*part).constants)
      registers.push_back(code.operands + intern(code.constants, constant, bits));
    for (Fused::Instruction instruction : code_of(*part).instructions) {
      instruction.arguments = select(registers, instruction.arguments);
      registers.push_back(code.first_instruction() + intern(code.instructions, instruction));
    }
    code.results = code_of(*part).results;
    for (Fused::Result& result : code.results) result.source = registers[result.source];
    computed = code.results[0].source;
  }
  reader.op = std::make_shared<Fused>(op_as<Fused>(reader)->shape, std::move(code));
  reader.operands = std::move(operands);
  return reader;
}

/// A maximum is compared with the very entries that it came from, so all readers of those must get
/// them in the same way.
bool compares(const Node& node) {
  const auto* fused = op_as<Fused>(node);
  return fused != nullptr && std::ranges::count(fused->code.instructions, Formula::named("Equal"),
                                                &Fused::Instruction::formula) > 0;
}

class Rematerializer {
 public:
  explicit Rematerializer(Graph& graph)
      : graph_(graph),
        media_(choose_storage(graph, nullptr).media),
        readers_(graph.value_count()),
        is_needed_(graph.value_count(), false) {
    for (int n = 0; n < count_of(graph.nodes); ++n) {
      for (const ValueId operand : graph.nodes[n].operands) readers_[operand].insert(n);
    }
    for (const ValueId value : graph.outputs) is_needed_[value] = true;
    for (const Update& update : graph.updates) is_needed_[update.value] = true;
  }

  void run() {
    for (Node& node : graph_.nodes) {
      const auto* fused = op_as<Fused>(node);
      if (fused == nullptr || graph_.device(node) == Device::cpu) continue;
      Axes kept;
      for (int i = 0; i < count_of(node.results); ++i) {
        const ValueId value = node.results[i];
        const bool is_mapped = graph_.shape(value) == fused->shape;
        if (is_mapped && replace_reads(pruned(node, {i}))) continue;
        kept.push_back(i);
      }
      if (kept.size() < node.results.size()) node = pruned(node, kept);
    }
    std::erase_if(graph_.nodes, [](const Node& node) { return node.results.empty(); });
  }

 private:
  double bytes(ValueId value) const {
    return static_cast<double>(entries(graph_.shape(value)) * size_of(media_[value].dtype));
  }

  /// The bytes that a reader would read in place of the recipe's result, or infinity if it cannot.
  double added_bytes(const Node& recipe, const Node& reader) const {
    const auto* fused = op_as<Fused>(reader);
    if (fused == nullptr || fused->shape != graph_.shape(recipe.results[0]) ||
        graph_.mesh(reader) != graph_.mesh(recipe) || graph_.device(reader) == Device::cpu ||
        reader.phase == Phase::update ||
        code_of(recipe).instructions.size() + fused->code.instructions.size() >
            most_pass_instructions)
      return HUGE_VAL;
    double added = 0;
    int operands = count_of(reader.operands) - 1;
    for (const ValueId operand : recipe.operands) {
      if (std::ranges::count(reader.operands, operand) > 0) continue;
      added += bytes(operand);
      ++operands;
    }
    const bool keeps_more =
        reader.phase != recipe.phase && added > most_kept_ratio * bytes(recipe.results[0]);
    return keeps_more || operands > most_pass_operands ? HUGE_VAL : added;
  }

  /// Returns true if the recipe's result need not be stored any more.
  bool replace_reads(const Node& recipe) {
    const ValueId value = recipe.results[0];
    if (code_of(recipe).instructions.size() > most_repeated_instructions ||
        graph_.shape(value).empty() || readers_[value].empty())
      return false;
    const double size = bytes(value);
    double saved = is_needed_[value] ? -HUGE_VAL : size;
    bool is_compared = false;
    for (const int n : readers_[value]) {
      saved += size - added_bytes(recipe, graph_.nodes[n]);
      is_compared |= compares(graph_.nodes[n]);
    }
    const bool vanishes = saved > size / 4;
    for (const int n : readers_[value]) {
      Node& reader = graph_.nodes[n];
      if (!vanishes && (is_compared || added_bytes(recipe, reader) > size / 2)) continue;
      reader = inlined(recipe, reader);
      if (vanishes && n == *readers_[value].begin()) reader.absorbed.push_back(value);
    }
    // Hints that refer to it go on to an operand.
    for (const ValueId operand : recipe.operands) {
      ValueId& like = graph_.hints[value].like;
      if (vanishes && like == no_value && graph_.shape(operand) == graph_.shape(value))
        like = operand;
    }
    return vanishes;
  }

  Graph& graph_;
  std::vector<Medium> media_;
  /// By value. A value's readers do not change until its own node has been visited.
  std::vector<std::set<int>> readers_;
  std::vector<bool> is_needed_;
};

}  // namespace

void rematerialize(Graph& graph) {
  if (std::ranges::count(graph.origins, Device::gpu, &Origin::device) > 0)
    Rematerializer(graph).run();
}

}  // namespace tilewise
