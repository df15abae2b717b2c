// Every elementwise operator's value and gradient, written once.
//
// `V` is a SIMD vector on the CPU, and a scalar on the GPU and in the reference interpreter. This
// file is included once for each, inside a namespace that supplies the mathematical functions for
// `V`, `choose`, `epsilon<V>()` and the names in scalar/saves.inc. So it has no includes and no
// guard. For an operator that `takes_integers`, `V` may also be an `Integer`.
//
// `saves` has an entry per input, which says what that input's gradient reads. The gradient takes
// those values in order, then `dy`. Whatever no gradient reads is freed or overwritten in place.

#define TW_NAME(text) static constexpr const char* name = text
#define TW_SAVES(...) static constexpr unsigned saves[] = {__VA_ARGS__}
#define TW_TRAITS(bits) static constexpr unsigned traits = bits
#define TW_FUNCTION template <class V> static TW_INLINE V

template <class V, class Condition> TW_INLINE V indicator(Condition holds) {
  return choose(holds, V(1), V(0));
}
template <class V> TW_INLINE V signum(V x) {
  return choose(x > V(0), V(1), choose(x < V(0), V(-1), V(0)));
}
/// Neither zero nor NaN.
template <class V> TW_INLINE auto is_true(V x) { return abs(x) > V(0); }
template <class V> TW_INLINE V finite_or_zero(V x) { return choose(isfinite(x), x, V(0)); }
template <class V> TW_INLINE V clamped(V x, V low, V high) {
  return choose(x < low, low, choose(x > high, high, x));
}
template <class V> TW_INLINE V positive_part(V x) { return choose(x < V(0), V(0), x); }
template <class V> TW_INLINE V logistic(V x) { return V(1) / (V(1) + exp(-x)); }
template <class V> TW_INLINE V normal_pdf(V x) {
  return V(0.3989422804014327) * exp(V(-0.5) * x * x);
}
template <class V> TW_INLINE V normal_cdf(V x) {
  return fma(V(0.5), erf(V(0.7071067811865476) * x), V(0.5));
}
template <class V> TW_INLINE V gelu_derivative(V x) { return fma(x, normal_pdf(x), normal_cdf(x)); }
/// log(1 + e^x), arranged so that the exponential cannot overflow.
template <class V> TW_INLINE V log_one_plus_exp(V x) {
  return positive_part(x) + log1p(exp(-abs(x)));
}
/// All of `dy` where `a` is the greater, half of it on a tie.
template <class V> TW_INLINE V share_of_greater(V a, V b, V dy) {
  return choose(a > b, dy, choose(a == b, V(0.5) * dy, V(0)));
}
/// True if a truncated division by `b` that leaves `rest` has rounded up.
template <class V> TW_INLINE auto has_rounded_up(V rest, V b) {
  return is_true(rest) && (rest < V(0)) != (b < V(0));
}

// Arithmetic

struct Identity {
  TW_NAME("Identity");
  TW_TRAITS(takes_integers);
  TW_SAVES(passes_dy);
  TW_FUNCTION value(V x) { return x; }
};
struct Negative {
  TW_NAME("Negative");
  TW_TRAITS(takes_integers);
  TW_SAVES(nothing);
  TW_FUNCTION value(V x) { return -x; }
  TW_FUNCTION gradient0(V dy) { return -dy; }
};
struct Abs {
  TW_NAME("Abs");
  TW_TRAITS(takes_integers);
  TW_SAVES(input0);
  TW_FUNCTION value(V x) { return abs(x); }
  TW_FUNCTION gradient0(V x, V dy) { return dy * signum(x); }
};
struct Square {
  TW_NAME("Square");
  TW_TRAITS(takes_integers);
  TW_SAVES(input0);
  TW_FUNCTION value(V x) { return x * x; }
  TW_FUNCTION gradient0(V x, V dy) { return V(2) * x * dy; }
};
struct Sqrt {
  TW_NAME("Sqrt");
  TW_SAVES(output);
  TW_FUNCTION value(V x) { return sqrt(x); }
  TW_FUNCTION gradient0(V y, V dy) { return dy / (V(2) * y); }
};
struct Rsqrt {
  TW_NAME("Rsqrt");
  TW_SAVES(output);
  TW_FUNCTION value(V x) { return V(1) / sqrt(x); }
  TW_FUNCTION gradient0(V y, V dy) { return V(-0.5) * dy * y * y * y; }
};
struct Reciprocal {
  TW_NAME("Reciprocal");
  TW_SAVES(output);
  TW_FUNCTION value(V x) { return V(1) / x; }
  TW_FUNCTION gradient0(V y, V dy) { return choose(dy == V(0), V(0), -dy * y * y); }
};
struct SafeReciprocal {
  TW_NAME("SafeReciprocal");
  TW_SAVES(output);
  TW_FUNCTION value(V x) { return finite_or_zero(V(1) / x); }
  TW_FUNCTION gradient0(V y, V dy) { return choose(y == V(0), V(0), -dy * y * y); }
};
struct Add {
  TW_NAME("Add");
  TW_TRAITS(takes_integers);
  TW_SAVES(passes_dy, passes_dy);
  TW_FUNCTION value(V a, V b) { return a + b; }
};
struct Subtract {
  TW_NAME("Subtract");
  TW_TRAITS(takes_integers);
  TW_SAVES(passes_dy, nothing);
  TW_FUNCTION value(V a, V b) { return a - b; }
  TW_FUNCTION gradient1(V dy) { return -dy; }
};
struct Multiply {
  TW_NAME("Multiply");
  TW_TRAITS(takes_integers);
  TW_SAVES(input1, input0);
  TW_FUNCTION value(V a, V b) { return a * b; }
  TW_FUNCTION gradient0(V b, V dy) { return b * dy; }
  TW_FUNCTION gradient1(V a, V dy) { return a * dy; }
};
struct MultiplyAdd {
  TW_NAME("MultiplyAdd");
  TW_TRAITS(takes_integers);
  TW_SAVES(input1, input0, passes_dy);
  TW_FUNCTION value(V a, V b, V c) { return fma(a, b, c); }
  TW_FUNCTION gradient0(V b, V dy) { return b * dy; }
  TW_FUNCTION gradient1(V a, V dy) { return a * dy; }
};
struct Divide {
  TW_NAME("Divide");
  TW_SAVES(input1, input1 | output);
  TW_FUNCTION value(V a, V b) { return a / b; }
  TW_FUNCTION gradient0(V b, V dy) { return dy / b; }
  TW_FUNCTION gradient1(V b, V y, V dy) { return -dy * y / b; }
};
struct SafeDivide {
  TW_NAME("SafeDivide");
  TW_SAVES(input0 | input1, input0 | input1);
  TW_FUNCTION value(V a, V b) { return finite_or_zero(a / b); }
  TW_FUNCTION gradient0(V a, V b, V dy) { return choose(isfinite(a / b), dy / b, V(0)); }
  TW_FUNCTION gradient1(V a, V b, V dy) { return choose(isfinite(a / b), -dy * (a / b) / b, V(0)); }
};
struct SquaredDifference {
  TW_NAME("SquaredDifference");
  TW_TRAITS(takes_integers);
  TW_SAVES(input0 | input1, input0 | input1);
  TW_FUNCTION value(V a, V b) { return (a - b) * (a - b); }
  TW_FUNCTION gradient0(V a, V b, V dy) { return V(2) * (a - b) * dy; }
  TW_FUNCTION gradient1(V a, V b, V dy) { return V(2) * (b - a) * dy; }
};
struct Mod {
  TW_NAME("Mod");
  TW_TRAITS(takes_integers);
  TW_SAVES(passes_dy, input0 | input1);
  TW_FUNCTION value(V a, V b) { return fmod(a, b); }
  TW_FUNCTION gradient1(V a, V b, V dy) { return -dy * round((a - fmod(a, b)) / b); }
};
struct TruncDivide {
  TW_NAME("TruncDivide");
  TW_TRAITS(takes_integers);
  TW_SAVES(no_gradient, no_gradient);
  TW_FUNCTION value(V a, V b) { return trunc(a / b); }
};
/// Python's `//`. It starts from the exact remainder, since `a / b` may round up to a whole number.
struct FloorDivide {
  TW_NAME("FloorDivide");
  TW_TRAITS(takes_integers);
  TW_SAVES(no_gradient, no_gradient);
  TW_FUNCTION value(V a, V b) {
    const V rest = fmod(a, b);
    return choose(b == V(0), a / b, round((a - rest) / b) - indicator<V>(has_rounded_up(rest, b)));
  }
};
/// Python's `%`, which has the sign of `b`. That of `Mod` has the sign of `a`.
struct Remainder {
  TW_NAME("Remainder");
  TW_TRAITS(takes_integers);
  TW_SAVES(passes_dy, input0 | input1);
  TW_FUNCTION value(V a, V b) {
    const V rest = fmod(a, b);
    return choose(has_rounded_up(rest, b), rest + b, rest);
  }
  TW_FUNCTION gradient1(V a, V b, V dy) { return -dy * FloorDivide::value(a, b); }
};
struct Pow {
  TW_NAME("Pow");
  TW_TRAITS(takes_integers);
  TW_SAVES(input0 | input1, input0 | output);
  TW_FUNCTION value(V a, V b) { return pow(a, b); }
  TW_FUNCTION gradient0(V a, V b, V dy) { return dy * b * pow(a, b - V(1)); }
  TW_FUNCTION gradient1(V a, V y, V dy) { return dy * log(a) * y; }
};

// Rounding and selection

struct Sign {
  TW_NAME("Sign");
  TW_TRAITS(takes_integers);
  TW_SAVES(no_gradient);
  TW_FUNCTION value(V x) { return signum(x); }
};
/// Ties round away from zero.
struct Round {
  TW_NAME("Round");
  TW_TRAITS(takes_integers);
  TW_SAVES(no_gradient);
  TW_FUNCTION value(V x) { return round(x); }
};
struct RoundEven {
  TW_NAME("RoundEven");
  TW_TRAITS(takes_integers);
  TW_SAVES(no_gradient);
  TW_FUNCTION value(V x) { return rint(x); }
};
struct Trunc {
  TW_NAME("Trunc");
  TW_TRAITS(takes_integers);
  TW_SAVES(no_gradient);
  TW_FUNCTION value(V x) { return trunc(x); }
};
struct Ceil {
  TW_NAME("Ceil");
  TW_TRAITS(takes_integers);
  TW_SAVES(no_gradient);
  TW_FUNCTION value(V x) { return ceil(x); }
};
struct Floor {
  TW_NAME("Floor");
  TW_TRAITS(takes_integers);
  TW_SAVES(no_gradient);
  TW_FUNCTION value(V x) { return floor(x); }
};
/// Like `Min` and `Clamp`, propagates a NaN in its first input.
struct Max {
  TW_NAME("Max");
  TW_TRAITS(takes_integers);
  TW_SAVES(input0 | input1, input0 | input1);
  TW_FUNCTION value(V a, V b) { return choose(a < b, b, a); }
  TW_FUNCTION gradient0(V a, V b, V dy) { return share_of_greater(a, b, dy); }
  TW_FUNCTION gradient1(V a, V b, V dy) { return share_of_greater(b, a, dy); }
};
struct Min {
  TW_NAME("Min");
  TW_TRAITS(takes_integers);
  TW_SAVES(input0 | input1, input0 | input1);
  TW_FUNCTION value(V a, V b) { return choose(a > b, b, a); }
  TW_FUNCTION gradient0(V a, V b, V dy) { return share_of_greater(b, a, dy); }
  TW_FUNCTION gradient1(V a, V b, V dy) { return share_of_greater(a, b, dy); }
};
struct Clamp {
  TW_NAME("Clamp");
  TW_TRAITS(takes_integers);
  TW_SAVES(input1 | input2 | output, no_gradient, no_gradient);
  TW_FUNCTION value(V x, V low, V high) { return clamped(x, low, high); }
  TW_FUNCTION gradient0(V low, V high, V y, V dy) { return choose(low < y && y < high, dy, V(0)); }
};
struct Where {
  TW_NAME("Where");
  TW_TRAITS(takes_integers);
  TW_SAVES(no_gradient, input0, input0);
  TW_FUNCTION value(V condition, V a, V b) { return choose(is_true(condition), a, b); }
  TW_FUNCTION gradient1(V condition, V dy) { return choose(is_true(condition), dy, V(0)); }
  TW_FUNCTION gradient2(V condition, V dy) { return choose(is_true(condition), V(0), dy); }
};

// Predicates, which return 1 or 0

#define TW_UNARY_TEST(Name, holds)                         \
  struct Name {                                            \
    TW_NAME(#Name);                                        \
    TW_TRAITS(takes_integers | predicate);                 \
    TW_SAVES(no_gradient);                                 \
    TW_FUNCTION value(V x) { return indicator<V>(holds); } \
  }
#define TW_BINARY_TEST(Name, types, holds)                      \
  struct Name {                                                 \
    TW_NAME(#Name);                                             \
    TW_TRAITS((types) | predicate);                             \
    TW_SAVES(no_gradient, no_gradient);                         \
    TW_FUNCTION value(V a, V b) { return indicator<V>(holds); } \
  }

TW_UNARY_TEST(LogicalNot, !is_true(x));
TW_UNARY_TEST(IsFinite, isfinite(x));
TW_BINARY_TEST(Equal, takes_integers, a == b);
TW_BINARY_TEST(NotEqual, takes_integers, !(a == b));
TW_BINARY_TEST(Less, takes_integers, a < b);
TW_BINARY_TEST(LessEqual, takes_integers, a <= b);
TW_BINARY_TEST(Greater, takes_integers, a > b);
TW_BINARY_TEST(GreaterEqual, takes_integers, a >= b);
TW_BINARY_TEST(LogicalAnd, takes_integers, is_true(a) && is_true(b));
TW_BINARY_TEST(LogicalOr, takes_integers, is_true(a) || is_true(b));
TW_BINARY_TEST(LogicalXor, takes_integers, is_true(a) != is_true(b));
TW_BINARY_TEST(BooleanAccuracy, 0, !((a >= V(0.5)) != (b >= V(0.5))));
TW_BINARY_TEST(BooleanFalseNegative, 0, a < V(0.5) && b >= V(0.5));
TW_BINARY_TEST(BooleanFalsePositive, 0, a >= V(0.5) && b < V(0.5));

// Bits

#define TW_BITWISE(Name, result)                     \
  struct Name {                                      \
    TW_NAME(#Name);                                  \
    TW_TRAITS(takes_integers | refuses_floats);      \
    TW_SAVES(no_gradient, no_gradient);              \
    TW_FUNCTION value(V a, V b) { return (result); } \
  }

TW_BITWISE(BitwiseAnd, (a & b));
TW_BITWISE(BitwiseOr, a | b);
TW_BITWISE(BitwiseXor, a ^ b);
TW_BITWISE(ShiftLeft, a << b);
TW_BITWISE(ShiftRight, a >> b);

struct BitwiseNot {
  TW_NAME("BitwiseNot");
  TW_TRAITS(takes_integers | refuses_floats);
  TW_SAVES(no_gradient);
  TW_FUNCTION value(V x) { return ~x; }
};

// Elementary functions

/// `saved` is `input0` or `output`, and `slope` is the derivative in terms of that value, `v`.
#define TW_ELEMENTARY(Name, function, saved, slope)           \
  struct Name {                                               \
    TW_NAME(#Name);                                           \
    TW_SAVES(saved);                                          \
    TW_FUNCTION value(V x) { return function(x); }            \
    TW_FUNCTION gradient0(V v, V dy) { return dy * (slope); } \
  }

TW_ELEMENTARY(Exp, exp, output, v);
TW_ELEMENTARY(Expm1, expm1, input0, exp(v));
TW_ELEMENTARY(Log, log, input0, V(1) / v);
TW_ELEMENTARY(Log1p, log1p, input0, V(1) / (V(1) + v));
TW_ELEMENTARY(Cos, cos, input0, -sin(v));
TW_ELEMENTARY(Sin, sin, input0, cos(v));
TW_ELEMENTARY(Tan, tan, output, V(1) + v * v);
TW_ELEMENTARY(Acos, acos, input0, V(-1) / sqrt((V(1) - v) * (V(1) + v)));
TW_ELEMENTARY(Asin, asin, input0, V(1) / sqrt((V(1) - v) * (V(1) + v)));
TW_ELEMENTARY(Atan, atan, input0, V(1) / (V(1) + v * v));
TW_ELEMENTARY(Cosh, cosh, input0, sinh(v));
TW_ELEMENTARY(Sinh, sinh, input0, cosh(v));
TW_ELEMENTARY(Tanh, tanh, output, (V(1) - v) * (V(1) + v));
TW_ELEMENTARY(Acosh, acosh, input0, V(1) / (sqrt(v - V(1)) * sqrt(v + V(1))));
TW_ELEMENTARY(Asinh, asinh, input0, V(1) / sqrt(V(1) + v * v));
TW_ELEMENTARY(Atanh, atanh, input0, V(1) / ((V(1) - v) * (V(1) + v)));
TW_ELEMENTARY(Erf, erf, input0, V(1.1283791670955126) * exp(-v * v));

struct ErfInv {
  TW_NAME("ErfInv");
  TW_SAVES(output);
  TW_FUNCTION value(V x) {
    const V a = choose(abs(x) >= V(1), V(0), abs(x));
    // Winitzki's estimate, good to 0.2%, then Halley's method. Near 1 only erfc is precise enough.
    const V logarithm = log1p(-a) + log1p(a);
    const V centre = V(4.3307467508) + V(0.5) * logarithm;
    const V estimate = sqrt(sqrt(centre * centre - logarithm / V(0.147)) - centre);
    V y = choose(a < V(0.1), V(half_root_pi) * a, estimate);
    for (int step = 0; step < 3; ++step) {
      const V miss = choose(a < V(0.5), erf(y) - a, (V(1) - a) - erfc(y));
      const V newton = miss * V(half_root_pi) * exp(y * y);
      y = y - newton / (V(1) + y * newton);
    }
    return copysign(choose(abs(x) >= V(1), V(HUGE_VAL), y), x);
  }
  TW_FUNCTION gradient0(V y, V dy) {
    return choose(abs(y) == V(HUGE_VAL), V(0), dy * V(half_root_pi) * exp(y * y));
  }
  static constexpr double half_root_pi = 0.886226925452758;
};

// Activations

struct Relu {
  TW_NAME("Relu");
  TW_TRAITS(takes_integers);
  TW_SAVES(output);
  TW_FUNCTION value(V x) { return positive_part(x); }
  TW_FUNCTION gradient0(V y, V dy) { return choose(y > V(0), dy, V(0)); }
};
/// The slope must be positive, so that the output's sign is the input's.
struct LeakyRelu {
  TW_NAME("LeakyRelu");
  TW_SAVES(input1 | output, no_gradient);
  TW_FUNCTION value(V x, V slope) { return choose(x > V(0), x, slope * x); }
  TW_FUNCTION gradient0(V slope, V y, V dy) { return choose(y > V(0), dy, slope * dy); }
};
/// The slope may have any sign, and is learned.
struct Prelu {
  TW_NAME("Prelu");
  TW_SAVES(input0 | input1, input0);
  TW_FUNCTION value(V x, V slope) { return choose(x > V(0), x, slope * x); }
  TW_FUNCTION gradient0(V x, V slope, V dy) { return choose(x > V(0), dy, slope * dy); }
  TW_FUNCTION gradient1(V x, V dy) { return choose(x > V(0), V(0), x * dy); }
};
struct Elu {
  TW_NAME("Elu");
  TW_SAVES(input0 | input1, no_gradient);
  TW_FUNCTION value(V x, V alpha) { return choose(x > V(0), x, alpha * expm1(-abs(x))); }
  TW_FUNCTION gradient0(V x, V alpha, V dy) {
    return choose(x > V(0), dy, dy * alpha * exp(-abs(x)));
  }
};
struct Selu {
  TW_NAME("Selu");
  TW_SAVES(input0);
  TW_FUNCTION value(V x) { return V(scale) * Elu::value(x, V(alpha)); }
  TW_FUNCTION gradient0(V x, V dy) { return V(scale) * Elu::gradient0(x, V(alpha), dy); }
  static constexpr double alpha = 1.6732632423543772;
  static constexpr double scale = 1.0507009873554805;
};
/// The tanh approximation as x * logistic(2u), with one exponential and no cancellation.
struct Gelu {
  TW_NAME("Gelu");
  TW_SAVES(input0);
  TW_FUNCTION value(V x) { return x * gate(x); }
  TW_FUNCTION gradient0(V x, V dy) {
    const V s = gate(x);
    return dy * (s + s * (V(1) - s) * x * fma(V(3 * cubic) * x, x, V(linear)));
  }
  TW_FUNCTION gate(V x) { return logistic(x * fma(V(cubic) * x, x, V(linear))); }
  static constexpr double linear = 2 * 0.7978845608028654;
  static constexpr double cubic = linear * 0.044715;
};
struct ExactGelu {
  TW_NAME("ExactGelu");
  TW_SAVES(input0);
  TW_FUNCTION value(V x) { return x * normal_cdf(x); }
  TW_FUNCTION gradient0(V x, V dy) { return dy * gelu_derivative(x); }
};
struct Silu {
  TW_NAME("Silu");
  TW_SAVES(input0);
  TW_FUNCTION value(V x) { return x * logistic(x); }
  TW_FUNCTION gradient0(V x, V dy) {
    const V s = logistic(x);
    return dy * s * fma(x, V(1) - s, V(1));
  }
};
struct Sigmoid {
  TW_NAME("Sigmoid");
  TW_SAVES(output);
  TW_FUNCTION value(V x) { return clamped(logistic(x), epsilon<V>(), V(1) - epsilon<V>()); }
  TW_FUNCTION gradient0(V y, V dy) {
    return Clamp::gradient0(epsilon<V>(), V(1) - epsilon<V>(), y, dy * y * (V(1) - y));
  }
};
struct Logistic {
  TW_NAME("Logistic");
  TW_SAVES(output);
  TW_FUNCTION value(V x) { return logistic(x); }
  TW_FUNCTION gradient0(V y, V dy) { return dy * y * (V(1) - y); }
};
struct LogSigmoid {
  TW_NAME("LogSigmoid");
  TW_SAVES(output);
  TW_FUNCTION value(V x) { return -log_one_plus_exp(-x); }
  TW_FUNCTION gradient0(V y, V dy) { return -dy * expm1(y); }
};
struct Softplus {
  TW_NAME("Softplus");
  TW_SAVES(output);
  TW_FUNCTION value(V x) { return log_one_plus_exp(x); }
  TW_FUNCTION gradient0(V y, V dy) { return -dy * expm1(-y); }
};
struct Softsign {
  TW_NAME("Softsign");
  TW_SAVES(input0);
  TW_FUNCTION value(V x) { return x / (V(1) + abs(x)); }
  TW_FUNCTION gradient0(V x, V dy) { return dy / Square::value(V(1) + abs(x)); }
};

// Losses of a prediction `p` against a target `t`

/// One entry's term of a cross entropy.
struct CrossEntropy {
  TW_NAME("CrossEntropy");
  TW_SAVES(input0 | input1, input0);
  TW_FUNCTION value(V p, V t) { return choose(t > V(0), -t * log(p), V(0)); }
  TW_FUNCTION gradient0(V p, V t, V dy) { return choose(t > V(0), -dy * t / p, V(0)); }
  TW_FUNCTION gradient1(V p, V dy) { return -dy * log(p); }
};
struct BinaryCrossEntropy {
  TW_NAME("BinaryCrossEntropy");
  TW_SAVES(input0 | input1, input0 | input1);
  TW_FUNCTION value(V p, V t) { return counted(t, -t * log(p), (t - V(1)) * log1p(-p)); }
  TW_FUNCTION gradient0(V p, V t, V dy) {
    return choose(dy == V(0), V(0), dy * counted(t, -t / p, (V(1) - t) / (V(1) - p)));
  }
  TW_FUNCTION gradient1(V p, V t, V dy) {
    return choose(dy == V(0), V(0), dy * counted(t, -log(p), log1p(-p)));
  }
  TW_FUNCTION counted(V t, V if_one, V if_zero) {
    return choose(t > V(0), if_one, V(0)) + choose(t < V(1), if_zero, V(0));
  }
};
struct SigmoidBinaryCrossEntropy {
  TW_NAME("SigmoidBinaryCrossEntropy");
  TW_SAVES(input0 | input1, input0 | input1);
  TW_FUNCTION value(V logit, V t) {
    return positive_part(logit) - logit * clamped(t, V(0), V(1)) + log1p(exp(-abs(logit)));
  }
  TW_FUNCTION gradient0(V logit, V t, V dy) {
    return dy * (logistic(logit) - clamped(t, V(0), V(1)));
  }
  TW_FUNCTION gradient1(V logit, V t, V dy) {
    return choose(V(0) <= t && t <= V(1), -logit * dy, V(0));
  }
};

/// The registry. A `NameOperator` message in the schema selects the operator called `Name`.
using Operators =
    List<Identity, Negative, Abs, Square, Sqrt, Rsqrt, Reciprocal, SafeReciprocal, Add, Subtract,
         Multiply, MultiplyAdd, Divide, SafeDivide, SquaredDifference, Mod, TruncDivide,
         FloorDivide, Remainder, Pow, Sign, Round, RoundEven, Trunc, Ceil, Floor, Max, Min, Clamp,
         Where, LogicalNot, IsFinite, Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual,
         LogicalAnd, LogicalOr, LogicalXor, BooleanAccuracy, BooleanFalseNegative,
         BooleanFalsePositive, BitwiseAnd, BitwiseOr, BitwiseXor, ShiftLeft, ShiftRight, BitwiseNot,
         Exp, Expm1, Log, Log1p, Cos, Sin, Tan, Acos, Asin, Atan, Cosh, Sinh, Tanh, Acosh, Asinh,
         Atanh, Erf, ErfInv, Relu, LeakyRelu, Prelu, Elu, Selu, Gelu, ExactGelu, Silu, Sigmoid,
         Logistic, LogSigmoid, Softplus, Softsign, CrossEntropy, BinaryCrossEntropy,
         SigmoidBinaryCrossEntropy>;

/// Formula 0 of an operator is its value, and formula 1 + i is the gradient of input i.
template <class Operator, int Which, class V, class... Rest>
TW_INLINE V formula(V first, Rest... rest) {
  if constexpr (Which == 0) return Operator::value(first, rest...);
  if constexpr (Which == 1) return Operator::gradient0(first, rest...);
  if constexpr (Which == 2) return Operator::gradient1(first, rest...);
  if constexpr (Which == 3) return Operator::gradient2(first, rest...);
}

#undef TW_NAME
#undef TW_SAVES
#undef TW_TRAITS
#undef TW_FUNCTION
#undef TW_UNARY_TEST
#undef TW_BINARY_TEST
#undef TW_BITWISE
#undef TW_ELEMENTARY
