#pragma once

#include <array>

#include "ir/op.hpp"

namespace tilewise {

/// A two-operand einsum. Each axis has a label, numbered from 0 without gaps, and each label
/// appears in at least two of the three tensors. Labels that the result lacks are summed over.
class Contract final : public Op {
 public:
  /// For the two operands and the result.
  using Labels = std::array<Axes, 3>;

  Contract(Labels axes, std::optional<PerMeshAxis> names) : labels(std::move(axes)), named(names) {}
  std::string describe() const override;
  Signature signature(const NodeTypes& types) const override;
  Values gradients(const Backward& node) const override;
  void evaluate(const NodeTypes& types, std::span<const Array> operands,
                std::span<Array> results) const override;

  const Labels labels;
  /// The label that each mesh axis shards. The gradients use the same mapping.
  const std::optional<PerMeshAxis> named;
};

Value contract(Value a, const Axes& a_labels, Value b, const Axes& b_labels,
               const Axes& result_labels, std::optional<PerMeshAxis> named = std::nullopt);

}  // namespace tilewise
