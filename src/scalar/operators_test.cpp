#include <cmath>

#include "scalar/operator_table.hpp"
#include "support/harness.hpp"

namespace tilewise::testing {
namespace {

/// The gradient of one input at `x`, for dy = 1.
double slope_of(Formula formula, int input, const std::vector<double>& x) {
  const unsigned saved = formula.saved_for(input);
  if (saved == saves::passes_dy) return 1;
  std::vector<double> arguments;
  for (int i = 0; i < count_of(x); ++i) {
    if ((saved & saves::input0 << i) != 0) arguments.push_back(x[i]);
  }
  if ((saved & saves::output) != 0) arguments.push_back(formula.evaluate(x.data(), DType::f64));
  arguments.push_back(1);
  return formula.gradient(input).evaluate(arguments.data(), DType::f64);
}

TEST_CASE("every operator's gradient is the derivative of its value") {
  const std::vector<std::vector<double>> points = {{0.3, 0.7, 0.9},   {0.8, 0.35, 0.95},
                                                   {-0.6, 0.45, 1.2}, {1.7, 0.6, 1.1},
                                                   {-2.3, 0.9, 2.0},  {2.6, 1.1, 3.0}};
  for (const Formula formula : Formula::all_values()) {
    for (int input = 0; input < formula.arity(); ++input) {
      if (formula.saved_for(input) == saves::no_gradient) continue;
      INFO(formula.gradient(input).name());
      int checked = 0;
      for (std::vector<double> x : points) {
        x.resize(formula.arity());
        const auto value_at = [&](double step) {
          std::vector<double> moved = x;
          moved[input] += step;
          return formula.evaluate(moved.data(), DType::f64);
        };
        const double estimate = (value_at(1e-6) - value_at(-1e-6)) / 2e-6;
        if (!std::isfinite(estimate)) continue;
        CHECK(slope_of(formula, input, x) == doctest::Approx(estimate).epsilon(1e-7));
        ++checked;
      }
      CHECK(checked >= 2);
    }
  }
}

TEST_CASE("gradients at kinks follow the format's rules") {
  const struct {
    const char* name;
    std::vector<double> x;
    int input;
    double slope;
  } cases[] = {
      {"Abs", {0}, 0, 0},         {"Relu", {0}, 0, 0},           {"LeakyRelu", {0, 0.25}, 0, 0.25},
      {"Max", {2, 2}, 0, 0.5},    {"Min", {2, 2}, 1, 0.5},       {"Clamp", {1, -1, 1}, 0, 0},
      {"Sigmoid", {50}, 0, 0},    {"SafeReciprocal", {0}, 0, 0}, {"SafeDivide", {1, 0}, 1, 0},
      {"ErfInv", {1}, 0, 0},      {"Mod", {-7, 2}, 1, 3},        {"CrossEntropy", {0, 0}, 0, 0},
      {"Softplus", {1000}, 0, 1}, {"LogSigmoid", {-1000}, 0, 1}, {"Gelu", {-100}, 0, 0},
  };
  for (const auto& c : cases) {
    INFO(std::string(c.name));
    CHECK(slope_of(Formula::named(c.name), c.input, c.x) == c.slope);
  }
}

}  // namespace
}  // namespace tilewise::testing
