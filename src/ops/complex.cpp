#include "ops/complex.hpp"

#include <numbers>
#include "ops/composite.hpp"
#include "ops/concat.hpp"
#include "ops/generate.hpp"
#include "ops/reshape.hpp"
#include "ops/slice.hpp"

namespace tilewise {
namespace {

/// An empty value counts as 0.
Value total(Value a, Value b) { return a && b ? a + b : (a ? a : b); }

}  // namespace

Complex operator+(Complex a, Complex b) { return {a.re + b.re, total(a.im, b.im)}; }
Complex operator-(Complex z) {
  return each_part(z, [](Value part) { return -part; });
}
Complex operator-(Complex a, Complex b) { return {a.re - b.re, total(a.im, b.im ? -b.im : b.im)}; }
Complex operator*(Complex a, Complex b) {
  return multiply(a, b, [](Value x, Value y) { return x * y; });
}
Complex operator/(Complex a, Complex b) {
  const Value divisor = squared_magnitude(b);
  return each_part(a * conjugate(b), [&](Value part) { return part / divisor; });
}

Complex multiply(Complex a, Complex b, const std::function<Value(Value, Value)>& product) {
  const auto term = [&](Value x, Value y) { return x && y ? product(x, y) : Value(); };
  Value re = term(a.re, b.re);
  if (a.im && b.im) re = re - term(a.im, b.im);
  const Value cross = term(a.re, b.im);
  return {re, total(cross, term(a.im, b.re))};
}

Complex scaled(Complex z, Term factor) {
  return each_part(z, [&](Value part) { return part * factor; });
}
Complex conjugate(Complex z) { return {z.re, z.im ? -z.im : z.im}; }

Value imaginary_part(Complex z) { return z.im ? z.im : constant(z.re.graph(), 0, z.re.type()); }

Value squared_magnitude(Complex z) {
  return z.im ? multiply_add(z.im, z.im, square(z.re)) : square(z.re);
}

Value magnitude(Complex z) {
  const Value re = map("Abs", {z.re});
  if (!z.im) return re;
  // Scale first: the plain squares could overflow or underflow.
  const Value im = map("Abs", {z.im});
  const Value greater = map("Max", {re, im});
  const Value y =
      greater * map("Sqrt", {1 + square(map("SafeDivide", {map("Min", {re, im}), greater}))});
  return with_gradient(where(map("Equal", {im, im}), y, im), {z.re, z.im}, [=](Value dy) {
    return Values{dy * map("SafeDivide", {z.re, y}), dy * map("SafeDivide", {z.im, y})};
  });
}

Value angle(Complex z) {
  using std::numbers::pi;
  const Value im = imaginary_part(z);
  const Value side = where(map("Less", {im, 0}), -1, 1);
  const Value flat =
      map("Atan", {map("SafeDivide", {im, z.re})}) + map("Less", {z.re, 0}) * side * pi;
  const Value steep = side * (pi / 2) - map("Atan", {map("SafeDivide", {z.re, im})});
  return where(map("GreaterEqual", {map("Abs", {z.re}), map("Abs", {im})}), flat, steep);
}

Complex exponential(Complex z) {
  const Value length = map("Exp", {z.re});
  if (!z.im) return {length};
  return scaled({map("Cos", {z.im}), map("Sin", {z.im})}, length);
}

Complex logarithm(Complex z) { return {map("Log", {magnitude(z)}), angle(z)}; }

Value interleaved(Complex z) {
  if (!z.im) return z.re;
  const Shape shape = joined(z.re.shape(), {1});
  return concat({reshape(z.re, shape), reshape(z.im, shape)}, z.re.rank());
}

Complex parts_of(Value pairs) {
  const Shape shape(pairs.shape().begin(), pairs.shape().end() - 1);
  const auto part = [&](Index i) {
    return reshape(slice(pairs, pairs.rank() - 1, {i, i + 1}), shape);
  };
  return {part(0), part(1)};
}

}  // namespace tilewise
