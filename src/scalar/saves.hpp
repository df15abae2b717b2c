#pragma once

#include <bit>
#include <iterator>
#include <utility>

/// What scalar/operators.inc needs in every namespace that includes it.
namespace tilewise::saves {

#include "scalar/saves.inc"

inline constexpr int max_inputs = 3;
inline constexpr int formulas_per_operator = 1 + max_inputs;
inline constexpr int max_arguments = max_inputs + 2;

template <class Operator> constexpr unsigned traits_of() {
  if constexpr (requires { Operator::traits; }) return Operator::traits;
  return 0;
}

/// How many arguments a formula takes, or 0 if the operator has no such formula.
template <class Operator> constexpr int arity(int formula) {
  const int inputs = static_cast<int>(std::size(Operator::saves));
  if (formula == 0) return inputs;
  if (formula > inputs || Operator::saves[formula - 1] >= passes_dy) return 0;
  return std::popcount(Operator::saves[formula - 1]) + 1;
}

template <class Operator> constexpr bool has_float_formula(int formula) {
  return arity<Operator>(formula) > 0 && (traits_of<Operator>() & refuses_floats) == 0;
}

/// Calls `visit.operator()<Operator, formula>()` for every formula slot, in table order.
template <class... Operator, class Visit> void for_each_formula(List<Operator...>, Visit visit) {
  const auto slots = [&]<class One, int... Formula>(std::integer_sequence<int, Formula...>) {
    (visit.template operator()<One, Formula>(), ...);
  };
  (slots.template operator()<Operator>(std::make_integer_sequence<int, formulas_per_operator>()),
   ...);
}

}  // namespace tilewise::saves
