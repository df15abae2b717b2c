#include "lbann/layers/complex_operators.hpp"

#include <map>
#include "ops/generate.hpp"

namespace tilewise {
namespace {

using Inputs = const std::vector<Complex>&;

Complex plus(Complex z, double constant) { return {z.re + constant, z.im}; }
Complex times_i(Complex z) { return {-imaginary_part(z), z.re}; }
Complex over_i(Complex z) { return {imaginary_part(z), -z.re}; }

Complex hyperbolic(Complex z, std::string_view with_cosine, std::string_view with_sine) {
  const Value im = imaginary_part(z);
  return {map(with_cosine, {z.re}) * map("Cos", {im}), map(with_sine, {z.re}) * map("Sin", {im})};
}
Complex complex_sinh(Complex z) { return hyperbolic(z, "Sinh", "Cosh"); }
Complex complex_cosh(Complex z) { return hyperbolic(z, "Cosh", "Sinh"); }

/// Uses the addition formula for tanh, which cannot overflow.
Complex complex_tanh(Complex z) {
  const Value real = map("Tanh", {z.re});
  const Value imaginary = map("Tan", {imaginary_part(z)});
  return Complex{real, imaginary} / Complex{constant_for(real, 1), real * imaginary};
}

Complex complex_sqrt(Complex z) {
  const Value half = angle(z) / 2;
  return scaled({map("Cos", {half}), map("Sin", {half})}, map("Sqrt", {magnitude(z)}));
}

Value equal(Inputs z) {
  return map("Equal", {z[0].re, z[1].re}) *
         map("Equal", {imaginary_part(z[0]), imaginary_part(z[1])});
}

ComplexOperator unary(Complex (*function)(Complex)) {
  return {1, [function](Inputs z, double) { return function(z[0]); }};
}
ComplexOperator binary(Complex (*function)(Complex, Complex)) {
  return {2, [function](Inputs z, double) { return function(z[0], z[1]); }};
}
ComplexOperator with_constant(Complex (*function)(Complex, double)) {
  return {1, [function](Inputs z, double constant) { return function(z[0], constant); }};
}
ComplexOperator part(Value (*function)(Complex)) {
  return {1, [function](Inputs z, double) { return Complex{function(z[0])}; }, true};
}

}  // namespace

const ComplexOperator* find_complex_operator(const std::string& name) {
  static const std::map<std::string, ComplexOperator> all = {
      {"Abs", part(magnitude)},
      {"Angle", part(angle)},
      {"Real", part([](Complex z) { return z.re; })},
      {"Imag", part(imaginary_part)},
      {"Conj", unary(conjugate)},
      {"Complex", binary([](Complex a, Complex b) { return a + times_i(b); })},
      {"Negative", unary(operator-)},
      {"Square", unary([](Complex z) { return z * z; })},
      {"Sqrt", unary(complex_sqrt)},
      {"Reciprocal", unary([](Complex z) { return Complex{constant_for(z.re, 1)} / z; })},
      {"Exp", unary(exponential)},
      {"Log", unary(logarithm)},
      {"Sinh", unary(complex_sinh)},
      {"Cosh", unary(complex_cosh)},
      {"Tanh", unary(complex_tanh)},
      {"Sin", unary([](Complex z) { return over_i(complex_sinh(times_i(z))); })},
      {"Cos", unary([](Complex z) { return complex_cosh(times_i(z)); })},
      {"Tan", unary([](Complex z) { return over_i(complex_tanh(times_i(z))); })},
      {"Add", binary(operator+)},
      {"Subtract", binary(operator-)},
      {"Multiply", binary(operator*)},
      {"Divide", binary(operator/)},
      {"Pow", binary([](Complex a, Complex b) { return exponential(b * logarithm(a)); })},
      {"SquaredDifference", binary([](Complex a, Complex b) { return (a - b) * (a - b); })},
      {"Equal", {2, [](Inputs z, double) { return Complex{equal(z)}; }}},
      {"NotEqual", {2, [](Inputs z, double) { return Complex{1 - equal(z)}; }}},
      {"AddConstant", with_constant(plus)},
      {"SubtractConstant", with_constant([](Complex z, double c) { return plus(z, -c); })},
      {"ConstantSubtract", with_constant([](Complex z, double c) { return plus(-z, c); })},
      {"Scale", with_constant([](Complex z, double c) { return scaled(z, c); })},
  };
  const auto found = all.find(name);
  return found == all.end() ? nullptr : &found->second;
}

}  // namespace tilewise
