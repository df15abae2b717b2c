#include "compiler/storage.hpp"

#include <algorithm>
#include <ranges>

#include "ops/attention.hpp"
#include "ops/contract.hpp"
#include "ops/conv.hpp"
#include "ops/convert.hpp"
#include "ops/fused.hpp"
#include "ops/generate.hpp"
#include "ops/parameter.hpp"
#include "ops/scan.hpp"

namespace tilewise {
namespace {

/// True for a node that selects, blends or repeats entries, and so keeps them within their range.
bool rearranges(const Graph& graph, const Node& node) {
  return !factor_type(graph, node) && op_as<Fused>(node) == nullptr &&
         op_as<Generator>(node) == nullptr && op_as<PrefixScan>(node) == nullptr &&
         op_as<Attention>(node) == nullptr && !node.operands.empty();
}

/// True for a result such as a product plus its bias.
bool only_adds(const Fused& pass, int result) {
  const std::shared_ptr<const Op> alone = pass.only(result).first;
  return std::ranges::all_of(
      dynamic_cast<const Fused&>(*alone).code.instructions,
      [](const auto& each) { return each.formula == Formula::named("Add"); });
}

/// For each value, the type in which a product will read it.
std::vector<std::optional<DType>> wanted_types(const Graph& graph) {
  std::vector<std::optional<DType>> wanted(graph.value_count());
  for (const Node& node : std::views::reverse(graph.nodes)) {
    const std::optional<DType> type =
        rearranges(graph, node) ? wanted[node.results[0]] : factor_type(graph, node);
    // What becomes a double or an integer, such as an index, must stay exact on the way.
    if (!type || !is_narrow(*type) || graph.type(node.results[0]).dtype != DType::f32) continue;
    for (const ValueId operand : node.operands) wanted[operand] = type;
  }
  return wanted;
}

/// A pass takes the maximum of a value before that is rounded, so a rounded copy would not equal
/// it.
void keep_maxima_attained(const Node& node, const Fused::Code& code, std::vector<bool>& is_exact) {
  for (const auto& [formula, arguments] : code.instructions) {
    for (const int source : arguments) {
      if (source < code.operands && formula == Formula::named("Equal"))
        is_exact[node.operands[source]] = true;
    }
  }
  for (const Fused::Result& greatest : code.results) {
    for (int i = 0; i < count_of(code.results) && greatest.reduction == Reduction::max; ++i) {
      if (code.results[i].source == greatest.source) is_exact[node.results[i]] = true;
    }
  }
}

/// For each value, true if it depends on variables alone, is the gradient of such a value, is
/// compared with its own maximum or is an output.
std::vector<bool> exact_values(const Graph& graph) {
  std::vector<bool> is_weights(graph.value_count(), false);
  for (const Node& node : graph.nodes) {
    const bool all_are =
        op_as<Input>(node) == nullptr &&
        std::ranges::all_of(node.operands, [&](ValueId value) { return is_weights[value]; });
    for (const ValueId value : node.results) is_weights[value] = all_are;
  }
  std::vector<bool> is_exact = is_weights;
  for (ValueId value = 0; value < graph.value_count(); ++value) {
    const ValueId like = graph.hints[value].like;
    if (like != no_value && is_weights[like]) is_exact[value] = true;
  }
  for (const Node& node : graph.nodes) {
    if (const auto* fused = op_as<Fused>(node)) keep_maxima_attained(node, fused->code, is_exact);
  }
  for (const ValueId value : graph.outputs) is_exact[value] = true;
  for (const Update& update : graph.updates) is_exact[update.value] = true;
  return is_exact;
}

/// For each value that is only read to be rounded on the CPU, the type that it is rounded to.
std::vector<std::optional<DType>> rounded_types(const Graph& graph) {
  std::vector<std::optional<DType>> types(graph.value_count());
  std::vector<bool> is_read(graph.value_count(), false);
  for (const Node& node : graph.nodes) {
    const auto* copy = op_as<Copy>(node);
    const bool may_round = copy != nullptr && graph.device(node) == Device::cpu;
    for (const ValueId operand : node.operands) {
      types[operand] = may_round && !is_read[operand] ? copy->rounding : std::nullopt;
      is_read[operand] = true;
    }
  }
  return types;
}

/// The type that all of a node's largest operands have, or else float.
DType inherited_type(const Graph& graph, const Node& node, const std::vector<Medium>& media) {
  const auto size = [&](ValueId value) { return entries(graph.shape(value)); };
  const ValueId largest = std::ranges::max(node.operands, {}, size);
  const bool all_agree = std::ranges::all_of(node.operands, [&](ValueId value) {
    return size(value) < size(largest) || media[value].dtype == media[largest].dtype;
  });
  return all_agree && is_narrow(media[largest].dtype) ? media[largest].dtype : DType::f32;
}

}  // namespace

std::optional<DType> factor_type(const Graph& graph, const Node& node) {
  if (op_as<Contract>(node) == nullptr && op_as<Conv>(node) == nullptr) return std::nullopt;
  const DType dtype = graph.type(node.results[0]).dtype;
  return dtype == DType::f32 ? graph.origins[node.origin].storage : dtype;
}

std::optional<DType> operand_type(const Graph& graph, const Node& node,
                                  const std::vector<Medium>& media) {
  const std::optional<DType> type = factor_type(graph, node);
  const bool are_rounded = std::ranges::all_of(
      node.operands, [&](ValueId value) { return media[value].dtype == DType::bf16; });
  return type == DType::f32 && are_rounded && graph.device(node) == Device::cpu ? DType::bf16
                                                                                : type;
}

std::vector<Medium> choose_media(const Graph& graph, const Partition& partition) {
  const std::vector<std::optional<DType>> wanted = wanted_types(graph);
  const std::vector<bool> is_exact = exact_values(graph);
  const std::vector<std::optional<DType>> rounded = rounded_types(graph);
  std::vector<Medium> media(graph.value_count());
  std::vector<bool> is_input(graph.value_count(), false);
  for (int n = 0; n < count_of(graph.nodes); ++n) {
    const Node& node = graph.nodes[n];
    is_input[node.results[0]] = is_fed_on_demand(node);
    if (op_as<ViewOp>(node) != nullptr && !is_input[node.operands[0]]) {
      media[node.results[0]] = media[node.operands[0]];
      continue;
    }
    if (const auto* copy = op_as<Copy>(node); copy != nullptr && copy->rounding) {
      media[node.results[0]] = {*copy->rounding, graph.device(node)};
      continue;
    }
    const auto* fused = op_as<Fused>(node);
    for (int i = 0; i < count_of(node.results); ++i) {
      const ValueId value = node.results[i];
      const Distribution& computed = partition.tilings[n].results[i];
      Medium& medium = media[value] = {graph.type(value).dtype, graph.device(node)};
      if (medium.dtype != DType::f32 || is_exact[value] || node.operands.empty() ||
          op_as<ViewOp>(node) != nullptr || node.phase == Phase::update ||
          (fused != nullptr && graph.shape(value) != fused->shape) || computed.is_partial() ||
          !computed.has_boxes_of(partition.owned[value])) {
        continue;
      }
      const DType inherited = inherited_type(graph, node, media);
      const std::optional<DType> own = rounded[value] ? rounded[value] : factor_type(graph, node);
      if (const auto type = own ? own : wanted[value]) {
        medium.dtype = *type;
      } else if (is_narrow(inherited) &&
                 (rearranges(graph, node) || node.phase == Phase::backward ||
                  (fused != nullptr && only_adds(*fused, i)))) {
        medium.dtype = inherited;
      }
    }
  }
  return media;
}

}  // namespace tilewise
