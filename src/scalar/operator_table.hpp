#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.hpp"
#include "scalar/saves.hpp"

namespace tilewise {

/// The value of an operator in scalar/operators.inc, or one of its gradients.
class Formula {
 public:
  /// The value of the operator with this name.
  static std::optional<Formula> find(std::string_view name);
  /// The same, for a name that is known to exist.
  static Formula named(std::string_view name);
  static std::vector<Formula> all_values();

  /// The place in a table that `saves::for_each_formula` filled.
  int slot() const { return slot_; }
  std::string name() const;
  int arity() const;
  bool is_value() const { return slot_ % saves::formulas_per_operator == 0; }

  /// For a value: what the gradient of `input` reads, and its formula if it needs one.
  unsigned saved_for(int input) const;
  Formula gradient(int input) const { return Formula(slot_ + 1 + input); }

  /// Computes in double. `dtype` only sets the limits that some operators clamp to.
  double evaluate(const double* arguments, DType dtype) const;

  bool operator==(const Formula&) const = default;

 private:
  explicit Formula(int slot) : slot_(slot) {}

  int slot_;
};

}  // namespace tilewise
