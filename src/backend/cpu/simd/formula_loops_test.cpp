#include "backend/cpu/simd/formula_loops.hpp"

#include <cmath>

#include "base/error.hpp"
#include "support/harness.hpp"

namespace tilewise::testing {
namespace {

constexpr Index tested_entries = 2048;

template <class T> std::vector<T> arguments_for(int seed, bool with_extremes) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const std::vector<double> extremes = {0,    1,   -1,    2,        -3,        0.5,
                                        -0.5, 2.5, 1e-30, 1e30,     -1e30,     100,
                                        -100, 5e4, 0.99,  infinity, -infinity, std::nan("")};
  Dice dice(seed);
  std::vector<T> values(tested_entries);
  for (T& value : values) {
    const double ordinary =
        static_cast<double>(dice.between(-100'000, 100'000)) / dice.pick<double>({25'013, 100'003});
    value = static_cast<T>(with_extremes && dice.flip() ? dice.pick(extremes) : ordinary);
  }
  return values;
}

/// Only forward formulas get extreme arguments. A gradient's would be mutually inconsistent.
template <class T> void check_loop(Formula formula, DType dtype) {
  std::vector<std::vector<T>> arguments;
  std::vector<cpu::Stream> streams;
  streams.reserve(formula.arity());
  for (int i = 0; i < formula.arity(); ++i) {
    streams.push_back({arguments.emplace_back(arguments_for<T>(i, formula.is_value())).data(), -1});
  }
  std::vector<T> results(tested_entries);
  cpu::formula_loop(formula, dtype)(streams.data(), results.data(), tested_entries, results.data());
  std::string difference;
  for (Index entry = 0; entry < tested_entries && difference.empty(); ++entry) {
    std::vector<double> x;
    x.reserve(arguments.size());
    for (const auto& argument : arguments) x.push_back(argument[entry]);
    const double exact = formula.evaluate(x.data(), dtype);
    const auto expected = static_cast<T>(exact);
    const T actual = results[entry];
    const double slack =
        32 * std::numeric_limits<T>::epsilon() * std::max<double>(std::abs(expected), 0.5);
    const bool agrees = actual == expected || (std::isnan(actual) && std::isnan(expected)) ||
                        (std::isfinite(expected) && std::abs(actual - expected) <= slack);
    // An intermediate may overflow in float where it does not in double.
    const bool overflows = sizeof(T) == 4 && x.size() > 1 && std::abs(exact) > 1e30;
    if (!agrees && !overflows) {
      difference = fmt::format("{}{} in {} is {}, not {}", formula.name(), x, name_of(dtype),
                               actual, expected);
    }
  }
  CHECK_MESSAGE(difference.empty(), difference);
}

TEST_CASE("every SIMD loop matches its scalar formula") {
  for_each_instruction_set([] {
    for (const Formula value : Formula::all_values()) {
      if (!value.takes(DType::f32)) continue;
      std::vector<Formula> formulas = {value};
      for (int input = 0; input < value.arity(); ++input) {
        if (value.saved_for(input) < saves::passes_dy) formulas.push_back(value.gradient(input));
      }
      for (const Formula formula : formulas) {
        check_loop<float>(formula, DType::f32);
        check_loop<double>(formula, DType::f64);
      }
    }
  });
}

TEST_CASE("the float exponential is good to its last bits, from underflow to overflow") {
  std::vector<float> x(1 << 16);
  for (int i = 0; i < count_of(x); ++i) x[i] = -110 + 198.5F * i / count_of(x);
  for_each_instruction_set([&] {
    std::vector<float> y(x.size());
    const cpu::Stream stream{x.data(), -1};
    cpu::formula_loop(Formula::named("Exp"), DType::f32)(&stream, y.data(), count_of(x), x.data());
    double worst = 0;
    for (int i = 0; i < count_of(x); ++i) {
      const double exact = std::exp(double{x[i]});
      const double scale = std::max<double>(exact, std::numeric_limits<float>::min());
      worst = std::max(worst, std::abs(y[i] - exact) / scale);
    }
    CHECK(worst < 2 * std::numeric_limits<float>::epsilon());
  });
}

}  // namespace
}  // namespace tilewise::testing
