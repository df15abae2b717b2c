#pragma once

#include "ir/op.hpp"
#include "scalar/operator_table.hpp"

namespace tilewise {

/// Applies one formula elementwise. Operand axes of extent 1 broadcast.
class Map final : public Op {
 public:
  explicit Map(Formula applied) : formula(applied) {}
  std::string describe() const override { return formula.name(); }
  Signature signature(const NodeTypes& types) const override;
  Values gradients(const Backward& node) const override;
  void evaluate(const NodeTypes& types, std::span<const Array> operands,
                std::span<Array> results) const override;

  const Formula formula;
};

/// An argument of `map`: a tensor or a number.
struct Term {
  Term() = default;
  Term(Value tensor) : value(tensor) {}        // NOLINT(google-explicit-constructor)
  Term(double constant) : number(constant) {}  // NOLINT(google-explicit-constructor)
  /// A number that keeps all its 64 bits in an integer operation.
  static Term exact(Index whole) {
    Term term(static_cast<double>(whole));
    term.integer = whole;
    return term;
  }

  Value value;
  double number = 0;
  std::optional<Index> integer;
};

/// A tensor of the given type that is filled with a term's number.
Value full(Graph& graph, const Term& term, const Type& type);

/// The tensors broadcast as in NumPy, and must have one type, which is also the result's. But an
/// operator that takes no integers, such as "Divide", converts those to `f32`.
Value map(Formula formula, const std::vector<Term>& terms);
/// Applies the operator of scalar/operators.inc that has this name.
Value map(std::string_view name, const std::vector<Term>& terms);

/// Repeats `x` along its axes of extent 1.
Value broadcast(Value x, const Shape& shape);

inline Value operator+(Term a, Term b) { return map("Add", {a, b}); }
inline Value operator-(Term a, Term b) { return map("Subtract", {a, b}); }
inline Value operator*(Term a, Term b) { return map("Multiply", {a, b}); }
inline Value operator/(Term a, Term b) { return map("Divide", {a, b}); }
inline Value operator-(Value x) { return map("Negative", {x}); }
inline Value multiply_add(Term a, Term b, Term c) { return map("MultiplyAdd", {a, b, c}); }
inline Value square(Value x) { return map("Square", {x}); }
inline Value where(Value condition, Term a, Term b) { return map("Where", {condition, a, b}); }

}  // namespace tilewise
