#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.hpp"
#include "base/shape.hpp"
#include "scalar/saves.hpp"

namespace tilewise {

/// The value of an operator in scalar/operators.inc, or one of its gradients.
class Formula {
 public:
  /// The forward formula of the operator with this name.
  static std::optional<Formula> find(std::string_view name);
  /// Like `find`, for a name that is known to exist.
  static Formula named(std::string_view name);
  /// The forward formulas of all operators.
  static std::vector<Formula> all_values();

  /// The index into a table that `saves::for_each_formula` filled.
  int slot() const { return slot_; }
  std::string name() const;
  int arity() const;
  bool is_value() const { return slot_ % saves::formulas_per_operator == 0; }
  /// True if it computes in the compute type of `dtype`.
  bool takes(DType dtype) const;
  /// True if its result is 1 or 0.
  bool is_predicate() const;

  /// For a forward formula: what the gradient of `input` reads, and its formula, if any.
  unsigned saved_for(int input) const;
  Formula gradient(int input) const { return Formula(slot_ + 1 + input); }

  /// Computes floats in double, where `dtype` only sets the limits that some operators clamp to.
  double evaluate(const double* arguments, DType dtype) const;
  /// Computes `count` integers, from an array for each argument. `results` may be one of those.
  void evaluate(const Index* const* arguments, Index count, Index* results) const;

  bool operator==(const Formula&) const = default;

 private:
  explicit Formula(int slot) : slot_(slot) {}

  int slot_;
};

}  // namespace tilewise
