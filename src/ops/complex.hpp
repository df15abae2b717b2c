#pragma once

#include "ops/map.hpp"

namespace tilewise {

/// A complex tensor as two real tensors, so every pass and kernel handles it, and gradients follow
/// PyTorch's convention. Without `im`, the tensor is real.
struct Complex {
  Value re;
  Value im;
};

/// Applies a linear function.
template <class Function> Complex each_part(Complex z, const Function& function) {
  return {function(z.re), z.im ? function(z.im) : Value()};
}

Complex operator+(Complex a, Complex b);
Complex operator-(Complex z);
Complex operator-(Complex a, Complex b);
Complex operator*(Complex a, Complex b);
Complex operator/(Complex a, Complex b);
/// For any `product` that is linear in each of its real arguments.
Complex multiply(Complex a, Complex b, const std::function<Value(Value, Value)>& product);
Complex scaled(Complex z, Term factor);
Complex conjugate(Complex z);

/// Zeros for a real tensor.
Value imaginary_part(Complex z);
Value squared_magnitude(Complex z);
/// The gradient at 0 is 0.
Value magnitude(Complex z);
/// In [-pi, pi].
Value angle(Complex z);
Complex exponential(Complex z);
Complex logarithm(Complex z);

/// Stacks the real and imaginary parts along a new last axis. A real tensor is returned unchanged.
Value interleaved(Complex z);
Complex parts_of(Value pairs);

}  // namespace tilewise
