#include "scalar/operator_table.hpp"

#include <cmath>
#include <limits>

#include "base/error.hpp"
#include "scalar/integers.hpp"

namespace tilewise {
namespace {

using namespace saves;
using std::abs, std::sqrt, std::fma, std::fmod, std::pow, std::round, std::rint, std::trunc,
    std::ceil, std::floor, std::copysign, std::isfinite, std::exp, std::expm1, std::log, std::log1p,
    std::cos, std::sin, std::tan, std::acos, std::asin, std::atan, std::cosh, std::sinh, std::tanh,
    std::acosh, std::asinh, std::atanh, std::erf, std::erfc;

thread_local double current_epsilon = 0;

template <class V> V epsilon() { return current_epsilon; }
template <class V> V choose(bool condition, V a, V b) { return condition ? a : b; }

#define TW_INLINE inline
#include "scalar/operators.inc"

struct Entry {
  std::string_view operator_name;
  const unsigned* saved;
  int arity;
  unsigned traits;
  /// Each is null if the formula does not take that type.
  double (*on_floats)(const double* arguments) = nullptr;
  void (*on_integers)(const Index* const* arguments, Index count, Index* results) = nullptr;
};

template <class Operator, int Which> double call(const double* arguments) {
  return [&]<int... I>(std::integer_sequence<int, I...>) {
    return formula<Operator, Which>(arguments[I]...);
  }(std::make_integer_sequence<int, arity<Operator>(Which)>());
}

template <class Operator> void loop(const Index* const* arguments, Index count, Index* results) {
  [&]<int... I>(std::integer_sequence<int, I...>) {
    for (Index i = 0; i < count; ++i)
      results[i] = Index(Operator::value(Integer(arguments[I][i])...));
  }(std::make_integer_sequence<int, arity<Operator>(0)>());
}

const std::vector<Entry>& table() {
  static const std::vector<Entry> entries = [] {
    std::vector<Entry> all;
    for_each_formula(Operators(), [&]<class Operator, int Which>() {
      constexpr unsigned traits = traits_of<Operator>();
      all.push_back({Operator::name, Operator::saves, arity<Operator>(Which), traits});
      if constexpr (has_float_formula<Operator>(Which))
        all.back().on_floats = call<Operator, Which>;
      if constexpr (Which == 0 && (traits & takes_integers) != 0)
        all.back().on_integers = loop<Operator>;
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

bool Formula::takes(DType dtype) const {
  const Entry& entry = table()[slot_];
  return widened(dtype) == DType::i64 ? entry.on_integers != nullptr : entry.on_floats != nullptr;
}

bool Formula::is_predicate() const { return (table()[slot_].traits & predicate) != 0; }

unsigned Formula::saved_for(int input) const { return table()[slot_].saved[input]; }

double Formula::evaluate(const double* arguments, DType dtype) const {
  if (dtype == DType::i64) {
    std::array<Index, max_inputs> numbers{};
    std::array<const Index*, max_inputs> places{};
    for (int i = 0; i < arity(); ++i) places[i] = &(numbers[i] = converted<Index>(arguments[i]));
    evaluate(places.data(), 1, numbers.data());
    return static_cast<double>(numbers[0]);
  }
  current_epsilon =
      with_type(dtype, []<class T>() -> double { return std::numeric_limits<T>::epsilon(); });
  return table()[slot_].on_floats(arguments);
}

void Formula::evaluate(const Index* const* arguments, Index count, Index* results) const {
  table()[slot_].on_integers(arguments, count, results);
}

}  // namespace tilewise
