#pragma once

#include "ir/op.hpp"

namespace tilewise {

/// Picks entries of a table along one axis, or adds them back. Its operands are the table and the
/// indices. Those of the adjoint are the picked entries, the indices and perhaps a table to add to.
///
/// The table and the indices broadcast along their other axes. Indices are doubles and round down,
/// and one outside the table picks 0. So any rank may hold any rows, and the ranks' results add.
class Gather final : public Op {
 public:
  /// With `spread`, all of a layer's ranks take rows of the table, and none takes samples.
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
/// The adjoint, into a table of zeros.
Value scatter(Value picked, Value indices, int axis, const Shape& table,
              Gather::Rows rows = Gather::Rows::anywhere);

/// `base + factor * terms` if the scalar double `is_allowed` holds, and else `base`. Where `terms`
/// is one scatter into spread rows, it touches those rows alone.
Value add_sparsely(Value base, Value terms, double factor, Value is_allowed);

}  // namespace tilewise
