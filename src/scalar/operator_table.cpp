#include "scalar/operator_table.hpp"

#include <cmath>
#include <limits>

#include "base/error.hpp"
#include "base/shape.hpp"

namespace tilewise {
namespace {

using namespace saves;
using std::abs, std::sqrt, std::fma, std::fmod, std::pow, std::round, std::ceil, std::floor,
    std::copysign, std::isfinite, std::exp, std::expm1, std::log, std::log1p, std::cos, std::sin,
    std::tan, std::acos, std::asin, std::atan, std::cosh, std::sinh, std::tanh, std::acosh,
    std::asinh, std::atanh, std::erf, std::erfc;

thread_local double current_epsilon = 0;

template <class V> V epsilon() { return current_epsilon; }
double choose(bool condition, double a, double b) { return condition ? a : b; }

#define TW_INLINE inline
#include "scalar/operators.inc"

struct Entry {
  std::string_view operator_name;
  const unsigned* saved;
  int arity;
  double (*evaluate)(const double* arguments);
};

template <class Operator, int Which> double call(const double* arguments) {
  return [&]<int... I>(std::integer_sequence<int, I...>) {
    return formula<Operator, Which>(arguments[I]...);
  }(std::make_integer_sequence<int, arity<Operator>(Which)>());
}

const std::vector<Entry>& table() {
  static const std::vector<Entry> entries = [] {
    std::vector<Entry> all;
    for_each_formula(Operators(), [&]<class Operator, int Which>() {
      all.push_back({Operator::name, Operator::saves, arity<Operator>(Which), nullptr});
      if constexpr (arity<Operator>(Which) > 0) all.back().evaluate = call<Operator, Which>;
    });
    return all;
  }();
  return entries;
}

}  // namespace

std::optional<Formula> Formula::find(std::string_view name) {
  for (int slot = 0; slot < count_of(table()); slot += formulas_per_operator) {
    if (table()[slot].operator_name == name) return Formula(slot);
  }
  return std::nullopt;
}

Formula Formula::named(std::string_view name) {
  if (const auto found = find(name)) return *found;
  internal_error(fmt::format("there is no operator '{}'", name));
}

std::vector<Formula> Formula::all_values() {
  std::vector<Formula> values;
  for (int slot = 0; slot < count_of(table()); slot += formulas_per_operator) {
    values.push_back(Formula(slot));
  }
  return values;
}

std::string Formula::name() const {
  const std::string_view base = table()[slot_].operator_name;
  if (is_value()) return std::string(base);
  return fmt::format("{}.gradient{}", base, slot_ % formulas_per_operator - 1);
}

int Formula::arity() const { return table()[slot_].arity; }

unsigned Formula::saved_for(int input) const { return table()[slot_].saved[input]; }

double Formula::evaluate(const double* arguments, DType dtype) const {
  current_epsilon =
      with_type(dtype, []<class T>() -> double { return std::numeric_limits<T>::epsilon(); });
  return table()[slot_].evaluate(arguments);
}

}  // namespace tilewise
