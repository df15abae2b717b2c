#pragma once

#include "ir/op.hpp"

namespace tilewise {

/// A gather from a table along one axis, or its adjoint, a scatter-add. The gather's operands are
/// the table and the indices. The adjoint's are the gathered entries, the indices and an optional
/// table to add to.
///
/// The table and the indices broadcast along their other axes. Indices are doubles and round down,
/// and an out-of-range index gathers 0. So the rows can be sharded freely, which gives partial
/// sums.
class Gather final : public Op {
 public:
  /// With `spread`, the table's rows are sharded over all of a layer's ranks, and samples are not.
  enum class Rows : std::uint8_t { anywhere, spread };

  Gather(int along, Rows where, bool is_adjoint) : axis(along), rows(where), adjoint(is_adjoint) {}
  std::string describe() const override;
  Signature signature(const NodeTypes& types) const override;
  Values gradients(const Backward& node) const override;
  void evaluate(const NodeTypes& types, std::span<const Array> operands,
                std::span<Array> results) const override;
  bool may_overwrite(int /*result*/, int operand) const override { return operand == 2; }

  const int axis;
  const Rows rows;
  const bool adjoint;
};

Value gather(Value table, Value indices, int axis, Gather::Rows rows = Gather::Rows::anywhere);
/// Scatter-add into a table of zeros: the adjoint of `gather`.
Value scatter(Value picked, Value indices, int axis, const Shape& table,
              Gather::Rows rows = Gather::Rows::anywhere);

/// `base + factor * terms` if the scalar double `is_allowed` is true, and else `base`. If `terms`
/// is a single scatter with `Rows::spread`, only the scattered rows are touched.
Value add_sparsely(Value base, Value terms, double factor, Value is_allowed);

}  // namespace tilewise
