#pragma once

#include "ir/op.hpp"

namespace tilewise {

/// Reduces along the axes where the result has extent 1.
class Reduce final : public Op {
 public:
  explicit Reduce(Reduction kind, int power = 0) : reduction(kind), moment(power) {}
  std::string describe() const override { return std::string(name_of(reduction)); }
  Signature signature(const NodeTypes& types) const override;
  Values gradients(const Backward& node) const override;
  void evaluate(const NodeTypes& types, std::span<const Array> operands,
                std::span<Array> results) const override;

  const Reduction reduction;
  /// If 1 or 2, it is the sum of that power of some floats, as a double.
  const int moment;
};

inline double term_of(double entry, int moment) { return moment == 2 ? entry * entry : entry; }

// The reduced axes stay, with extent 1. Sums and products of integers and booleans are `i64`.
Value sum(Value x, const Axes& axes);
Value product(Value x, int axis);
Value mean(Value x, const Axes& axes);
/// Entries that tie share the gradient equally.
Value max(Value x, const Axes& axes);
Value min(Value x, const Axes& axes);
/// The row-major index, within `axes`, of the first maximum, as a double.
Value argmax(Value x, const Axes& axes);

/// The sum of floats or of their squares, with enough digits to take a variance from the two. It is
/// a double, has no gradient, and runs only on a GPU.
Value raw_moment(Value x, const Axes& axes, int power);

/// The sum of all entries, as a scalar double.
Value total_of(Value x);
/// The adjoint of a broadcast from `shape`.
Value sum_to(Value x, const Shape& shape);

/// The number of entries of `x` in each sum along `axes`.
double count_along(Value x, const Axes& axes);

}  // namespace tilewise
