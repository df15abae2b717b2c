#include "compiler/storage.hpp"

#include <algorithm>
#include <ranges>

#include "compiler/rounding.hpp"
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

/// The type in which its layer has a product or a convolution read both its operands.
std::optional<DType> factor_type(const Graph& graph, const Node& node) {
  if (op_as<Contract>(node) == nullptr && op_as<Conv>(node) == nullptr) return std::nullopt;
  const DType dtype = graph.type(node.results[0]).dtype;
  return dtype == DType::f32 ? graph.origins[node.origin].storage : dtype;
}

bool is_attention_on_gpu(const Graph& graph, const Node& node) {
  return op_as<Attention>(node) != nullptr && graph.device(node) == Device::gpu;
}

/// True for a node that selects, blends or repeats entries, and so keeps them within their range.
bool rearranges(const Graph& graph, const Node& node) {
  return !factor_type(graph, node) && op_as<Fused>(node) == nullptr &&
         op_as<Generator>(node) == nullptr && op_as<PrefixScan>(node) == nullptr &&
         op_as<Attention>(node) == nullptr && !node.operands.empty();
}

/// True for a result such as a product plus its bias.
bool only_adds(const Fused& pass, int result) {
  return std::ranges::all_of(pass.only({result}).first->code.instructions, [](const auto& each) {
    return each.formula == Formula::named("Add");
  });
}

/// For each value, the type in which a product will read it.
std::vector<std::optional<DType>> wanted_types(const Graph& graph) {
  std::vector<std::optional<DType>> wanted(graph.value_count());
  for (const Node& node : std::views::reverse(graph.nodes)) {
    const DType storage = graph.origins[node.origin].storage;
    if (is_attention_on_gpu(graph, node) && is_narrow(storage)) {
      for (int i = 0; i < Attention::first_modifier; ++i) wanted[node.operands[i]] = storage;
    }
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
  for (const Fused::Instruction& each : code.instructions) {
    for (const int source : each.arguments) {
      if (source < code.operands && each.formula == Formula::named("Equal"))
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

/// The type that all of a node's largest operands have, or else float.
DType inherited_type(const Graph& graph, const Node& node, const std::vector<Medium>& media) {
  const auto size = [&](ValueId value) { return entries(graph.shape(value)); };
  const ValueId largest = std::ranges::max(node.operands, {}, size);
  const bool all_agree = std::ranges::all_of(node.operands, [&](ValueId value) {
    return size(value) < size(largest) || media[value].dtype == media[largest].dtype;
  });
  return all_agree && is_narrow(media[largest].dtype) ? media[largest].dtype : DType::f32;
}

class StorageChooser {
 public:
  StorageChooser(const Graph& graph, const Partition* partition)
      : graph_(graph),
        partition_(partition),
        wanted_(wanted_types(graph)),
        is_exact_(exact_values(graph)),
        roundings_(later_roundings(graph)),
        plan_{std::vector<Medium>(graph.value_count())},
        is_input_(graph.value_count(), false),
        attention_types_(graph.value_count(), DType::f32) {}

  StoragePlan run() && {
    for (int n = 0; n < count_of(graph_.nodes); ++n) {
      const Node& node = graph_.nodes[n];
      plan_.operand_types.push_back(operand_types(node));
      is_input_[node.results[0]] = is_fed_on_demand(node);
      const bool aliases = op_as<ViewOp>(node) != nullptr && !is_input_[node.operands[0]];
      for (int i = 0; i < count_of(node.results); ++i) {
        plan_.media[node.results[i]] = aliases ? plan_.media[node.operands[0]]
                                               : Medium{result_type(n, i), graph_.device(node)};
      }
    }
    return std::move(plan_);
  }

 private:
  std::vector<DType> operand_types(const Node& node) {
    std::vector<DType> types;
    for (const ValueId operand : node.operands) types.push_back(plan_.media[operand].dtype);
    if (const std::optional<DType> factors = factor_type(graph_, node)) {
      const bool stay =
          factors == DType::f32 && types[0] == types[1] && multiplies_in(types[0], node);
      types.assign(2, stay ? types[0] : *factors);
    } else if (is_attention_on_gpu(graph_, node)) {
      types[Attention::values] = attention_type(node, types);
    }
    return types;
  }

  /// True if a product of floats may read operands of this type as they are. cuDNN would round the
  /// result to it.
  bool multiplies_in(DType dtype, const Node& node) const {
    if (graph_.device(node) == Device::cpu) return dtype == DType::bf16;
    return op_as<Conv>(node) == nullptr || roundings_[node.results[0]].eventual == dtype;
  }

  /// A GPU's attention multiplies in the type in which it reads its values. Both passes must agree.
  DType attention_type(const Node& node, const std::vector<DType>& stored) {
    const auto& op = *op_as<Attention>(node);
    if (op.is_backward) return attention_types_[node.operands[op.statistics()]];
    DType dtype = graph_.origins[node.origin].storage;
    if (stored[Attention::keys] == stored[Attention::values] && !is_narrow(dtype) &&
        roundings_[node.results[0]].eventual == stored[Attention::values])
      dtype = stored[Attention::values];
    return attention_types_[node.results[1]] = dtype;
  }

  bool is_complete(int n, int result) const {
    if (partition_ == nullptr) return true;
    const Distribution& computed = partition_->tilings[n].results[result];
    return !computed.is_partial() &&
           computed.has_boxes_of(partition_->owned[graph_.nodes[n].results[result]]);
  }

  DType result_type(int n, int i) const {
    const Node& node = graph_.nodes[n];
    const ValueId value = node.results[i];
    const DType own = graph_.type(value).dtype;
    if (const auto* copy = op_as<Copy>(node); copy != nullptr && copy->rounding)
      return *copy->rounding;
    const auto* fused = op_as<Fused>(node);
    if (fused != nullptr && graph_.shape(value) != fused->shape) return own;
    if (const auto rounding = fused == nullptr
                                  ? std::nullopt
                                  : fused->code.rounding_of(fused->code.results[i].source))
      return *rounding;
    const auto* attention = op_as<Attention>(node);
    const bool is_statistics = attention != nullptr && !attention->is_backward && i == 1;
    if (own != DType::f32 || node.operands.empty() || op_as<ViewOp>(node) != nullptr ||
        node.phase == Phase::update || is_statistics || !is_complete(n, i))
      return own;
    const std::optional<DType> factors = factor_type(graph_, node);
    const auto [next, eventual] = roundings_[value];
    if (factors && graph_.device(node) == Device::gpu && eventual == plan_.operand_types[n][0])
      return *eventual;
    // cuDNN computes even a filter's gradient in its operands' type.
    const auto* conv = op_as<Conv>(node);
    if (conv != nullptr && graph_.device(node) == Device::gpu && factors && is_narrow(*factors) &&
        entries(window_sizes(conv->windows)) > 1)
      return *factors;
    if (is_exact_[value]) return own;
    if (next || factors || wanted_[value])
      return next ? *next : factors.value_or(wanted_[value].value_or(own));
    const DType inherited = inherited_type(graph_, node, plan_.media);
    // Code that rounds explicitly has done so wherever it may.
    const bool may_narrow =
        graph_.device(node) == Device::cpu || is_narrow(graph_.origins[node.origin].storage);
    const bool inherits =
        rearranges(graph_, node) || (may_narrow && (node.phase == Phase::backward ||
                                                    (fused != nullptr && only_adds(*fused, i))));
    return is_narrow(inherited) && inherits ? inherited : own;
  }

  const Graph& graph_;
  const Partition* partition_;
  // By value.
  std::vector<std::optional<DType>> wanted_;
  std::vector<bool> is_exact_;
  std::vector<Rounding> roundings_;
  StoragePlan plan_;
  std::vector<bool> is_input_;
  /// By the value of a forward pass's statistics.
  std::vector<DType> attention_types_;
};

}  // namespace

StoragePlan choose_storage(const Graph& graph, const Partition* partition) {
  return StorageChooser(graph, partition).run();
}

}  // namespace tilewise
