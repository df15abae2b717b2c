// A SIMD vector with the arithmetic that scalar/operators.inc requires. This file is included once
// per instruction set, inside that set's namespace.
//
// Each function accepts any argument. Lanes outside the range of the fast method fall back to the C
// library. No lane's result depends on its neighbours, so sharding cannot change a result.

template <class T> using Tag = hn::ScalableTag<T>;

template <class T> struct Mask {
  hn::Mask<Tag<T>> raw;
};

template <class T> struct Vec {
  using Lane = T;
  using Raw = hn::Vec<Tag<T>>;

  HWY_INLINE explicit Vec(double value) : raw(hn::Set(Tag<T>(), static_cast<T>(value))) {}
  HWY_INLINE Vec(Raw vector) : raw(vector) {}  // NOLINT(google-explicit-constructor)

  Raw raw;
};

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names of templates.
#define TW_BINARY(Result, function, Argument, Highway)                             \
  template <class T> HWY_INLINE Result<T> function(Argument<T> a, Argument<T> b) { \
    return {hn::Highway(a.raw, b.raw)};                                            \
  }
#define TW_UNARY(Result, function, Argument, Highway) \
  template <class T> HWY_INLINE Result<T> function(Argument<T> a) { return {hn::Highway(a.raw)}; }
// NOLINTEND(bugprone-macro-parentheses)

TW_BINARY(Vec, operator+, Vec, Add)
TW_BINARY(Vec, operator-, Vec, Sub)
TW_BINARY(Vec, operator*, Vec, Mul)
TW_BINARY(Vec, operator/, Vec, Div)
TW_BINARY(Vec, copysign, Vec, CopySign)
TW_BINARY(Mask, operator==, Vec, Eq)
TW_BINARY(Mask, operator<, Vec, Lt)
TW_BINARY(Mask, operator<=, Vec, Le)
TW_BINARY(Mask, operator>, Vec, Gt)
TW_BINARY(Mask, operator>=, Vec, Ge)
TW_BINARY(Mask, operator&&, Mask, And)
TW_BINARY(Mask, operator||, Mask, Or)
TW_BINARY(Mask, operator!=, Mask, Xor)
TW_UNARY(Mask, operator!, Mask, Not)
TW_UNARY(Mask, isfinite, Vec, IsFinite)
TW_UNARY(Vec, operator-, Vec, Neg)
TW_UNARY(Vec, abs, Vec, Abs)
TW_UNARY(Vec, sqrt, Vec, Sqrt)
TW_UNARY(Vec, ceil, Vec, Ceil)
TW_UNARY(Vec, floor, Vec, Floor)
TW_UNARY(Vec, trunc, Vec, Trunc)
TW_UNARY(Vec, rint, Vec, Round)

#undef TW_BINARY
#undef TW_UNARY

template <class T> HWY_INLINE Vec<T> fma(Vec<T> a, Vec<T> b, Vec<T> c) {
  return hn::MulAdd(a.raw, b.raw, c.raw);
}
template <class T> HWY_INLINE Vec<T> choose(Mask<T> condition, Vec<T> a, Vec<T> b) {
  return hn::IfThenElse(condition.raw, a.raw, b.raw);
}
template <class V> HWY_INLINE V epsilon() {
  return V(std::numeric_limits<typename V::Lane>::epsilon());
}
template <class T> HWY_INLINE Vec<T> by_type(double for_float, double for_double) {
  return Vec<T>(sizeof(T) == 4 ? for_float : for_double);
}
template <class T> HWY_INLINE Vec<T> at_least(double low, Vec<T> x) {
  return choose(x < Vec<T>(low), Vec<T>(low), x);
}

/// Rounds half away from zero.
template <class T> HWY_INLINE Vec<T> round(Vec<T> x) {
  const Vec<T> whole = trunc(x);
  return choose(abs(x - whole) >= Vec<T>(0.5), whole + copysign(Vec<T>(1), x), whole);
}

/// `fast` in the lanes where it is `valid`, and `exact(a, b)` in the others.
template <class T>
HWY_INLINE Vec<T> guarded(Mask<T> valid, Vec<T> fast, double (*exact)(double, double), Vec<T> a,
                          Vec<T> b) {
  const Tag<T> d;
  if (HWY_LIKELY(hn::AllTrue(d, valid.raw))) return fast;
  std::array<T, hn::MaxLanes(d)> first;
  std::array<T, hn::MaxLanes(d)> second;
  hn::StoreU(a.raw, d, first.data());
  hn::StoreU(b.raw, d, second.data());
  apply_by_lane(exact, first.data(), second.data(), first.size());
  return choose(valid, fast, Vec<T>(hn::LoadU(d, first.data())));
}

HWY_INLINE Vec<double> bounded_exp(Tag<double> d, Vec<double> x) {
  return hn::Exp(d, at_least(-1000, x).raw);
}

/// For x up to 70, with half the instructions of Highway's `Exp`. Computes e^r 2^n with a factor of
/// 2^-25 moved into the series, so the power of two is normal even if the result is subnormal.
HWY_INLINE Vec<float> bounded_exp(Tag<float> d, Vec<float> x) {
  using V = Vec<float>;
  x = hn::Max(x.raw, V(-104.5).raw);
  // Adding this rounds to an integer, and leaves the wanted exponent in the lowest bits.
  const V shift(0x1.8p23 + 127 + 25);
  const V shifted = fma(x, V(std::numbers::log2e), shift);
  const V n = shifted - shift;
  constexpr double short_ln2 = 0x1.63p-1;
  const V r = fma(n, V(short_ln2 - std::numbers::ln2), fma(n, V(-short_ln2), x));
  const V square = r * r;
  const auto pair = [&](double even, double odd)
                        HWY_ATTR { return fma(V(0x1p-25 / odd), r, V(0x1p-25 / even)); };
  const V tail = fma(fma(pair(720, 5040), square, pair(24, 120)), square, pair(2, 6));
  const auto power = hn::ShiftLeft<23>(hn::BitCast(hn::RebindToSigned<Tag<float>>(), shifted.raw));
  return fma(tail, square, pair(1, 1)) * V(hn::BitCast(d, power));
}

#define TW_GUARDED(function, valid, fast)                          \
  template <class T> HWY_INLINE Vec<T> function(Vec<T> x) {        \
    using V = Vec<T>;                                              \
    const Tag<T> d;                                                \
    return guarded(valid, V(fast), exact_unary<::function>, x, x); \
  }

TW_GUARDED(exp, x <= by_type<T>(70, 706), bounded_exp(d, x))
TW_GUARDED(expm1, x <= by_type<T>(88, 706), hn::Expm1(d, at_least(-80, x).raw))
TW_GUARDED(log, x >= V(std::numeric_limits<T>::min()) && isfinite(x), hn::Log(d, x.raw))
TW_GUARDED(log1p, x > V(-1) && isfinite(x), hn::Log1p(d, x.raw))
TW_GUARDED(sin, abs(x) <= V(1000), hn::Sin(d, x.raw))
TW_GUARDED(cos, abs(x) <= V(1000), hn::Cos(d, x.raw))
TW_GUARDED(tan, abs(x) <= V(1000), hn::Div(hn::Sin(d, x.raw), hn::Cos(d, x.raw)))
TW_GUARDED(asin, abs(x) <= V(1), hn::Asin(d, x.raw))
TW_GUARDED(acos, abs(x) <= V(1), hn::Acos(d, x.raw))
TW_GUARDED(atan, isfinite(x), hn::Atan(d, x.raw))
TW_GUARDED(sinh, abs(x) <= by_type<T>(88, 706), hn::Sinh(d, x.raw))
TW_GUARDED(cosh, abs(x) <= by_type<T>(88, 706),
           V(0.5) * (V(hn::Exp(d, abs(x).raw)) + V(1) / V(hn::Exp(d, abs(x).raw))))
TW_GUARDED(tanh, isfinite(x), hn::Tanh(d, x.raw))
TW_GUARDED(asinh, abs(x) <= V(1e18), hn::Asinh(d, x.raw))
TW_GUARDED(acosh, x >= V(1) && x <= V(1e18), hn::Acosh(d, x.raw))
TW_GUARDED(atanh, abs(x) < V(1), hn::Atanh(d, x.raw))

#undef TW_GUARDED

template <class T> HWY_INLINE Vec<T> fmod(Vec<T> a, Vec<T> b) {
  using V = Vec<T>;
  // With a fused multiply-add, the remainder is exact if the quotient is correct.
  const V quotient = trunc(abs(a) / abs(b));
  const V remainder = fma(-quotient, abs(b), abs(a));
  const Mask<T> valid =
      quotient <= V(HWY_NATIVE_FMA ? 0x1p22 : 2) && remainder >= V(0) && remainder < abs(b);
  return guarded(valid, copysign(remainder, a), ::fmod, a, b);
}

/// `a` must be positive. The error grows with `b * log(a)`, so floats are computed in double.
template <class T> HWY_INLINE Vec<T> positive_power(Vec<T> a, Vec<T> b) {
  if constexpr (sizeof(T) == 8) {
    return exp(b * Vec<T>(hn::Log(Tag<T>(), a.raw)));
  } else {
    const Tag<double> wide;
    const hn::Half<Tag<T>> half;
    const auto low =
        positive_power<double>(hn::PromoteLowerTo(wide, a.raw), hn::PromoteLowerTo(wide, b.raw));
    const auto high =
        positive_power<double>(hn::PromoteUpperTo(wide, a.raw), hn::PromoteUpperTo(wide, b.raw));
    return hn::Combine(Tag<T>(), hn::DemoteTo(half, high.raw), hn::DemoteTo(half, low.raw));
  }
}

template <class T> HWY_INLINE Vec<T> pow(Vec<T> a, Vec<T> b) {
  using V = Vec<T>;
  const V magnitude = positive_power(abs(a), b);
  const Mask<T> is_accurate =
      magnitude >= by_type<T>(1e-37, 1e-7) && magnitude <= by_type<T>(1e38, 1e7);
  const Mask<T> is_ordinary = abs(a) >= V(std::numeric_limits<T>::min()) && isfinite(a) &&
                              isfinite(b) && (a > V(0) || trunc(b) == b);
  const Mask<T> is_even = trunc(V(0.5) * b) == V(0.5) * b;
  return guarded(is_accurate && is_ordinary, choose(a > V(0) || is_even, magnitude, -magnitude),
                 ::pow, a, b);
}

/// Clenshaw's recurrence, with as many terms as the type's precision needs.
template <class T> HWY_INLINE Vec<T> evaluate(const ChebyshevSeries& series, Vec<T> x) {
  using V = Vec<T>;
  const V u = (x - V(series.centre)) * V(1 / series.radius);
  V later(0);
  V latest(0);
  for (int k = (sizeof(T) == 4 ? series.float_terms : series.double_terms) - 1; k > 0; --k) {
    const V term = fma(u + u, latest, V(series.coefficients[k]) - later);
    later = latest;
    latest = term;
  }
  return fma(u, latest, V(series.coefficients[0]) - later);
}

/// For x >= 0.4.
template <class T> HWY_INLINE Vec<T> erfc(Vec<T> x) {
  const Vec<T> t = Vec<T>(2) / (Vec<T>(2) + x);
  return exp(-x * x) * t * evaluate(erfc_series(), t);
}

template <class T> HWY_INLINE Vec<T> erf(Vec<T> x) {
  using V = Vec<T>;
  return choose(abs(x) < V(1), x * evaluate(erf_series(), x * x), copysign(V(1) - erfc(abs(x)), x));
}

/// `(a + b x) + x^2 (c + ...)`, which has half the latency of Horner's rule.
template <class... Rest>
HWY_INLINE Vec<float> polynomial(Vec<float> x, double a, double b, Rest... rest) {
  using V = Vec<float>;
  const V pair = fma(V(b), x, V(a));
  if constexpr (sizeof...(rest) == 0)
    return pair;
  else if constexpr (sizeof...(rest) == 1)
    return fma(V(rest...), x * x, pair);
  else
    return fma(polynomial(x, rest...), x * x, pair);
}

/// 2^(x scale), for exponents from -126 to 126, to 2e-7. Unlike the functions above, it gives
/// nonsense outside that range. The coefficients are a minimax fit.
HWY_INLINE Vec<float> power_of_two(Vec<float> x, double scale) {
  using V = Vec<float>;
  const V shift(0x1.8p23 + 127);
  const V shifted = fma(x, V(scale), shift);
  const V fraction = fma(x, V(scale), shift - shifted);
  const auto power = hn::ShiftLeft<23>(hn::BitCast(hn::RebindToSigned<Tag<float>>(), shifted.raw));
  return V(hn::BitCast(Tag<float>(), power)) * polynomial(fraction, 1, 0.693147004, 0.240222424,
                                                          0.0555073358, 0.00967151672,
                                                          0.0013264739);
}

// These two replace the generic ones for floats, with a third of the instructions.

/// Within 2e-7. The tail is the Gaussian times a minimax fit up to 6, beyond which it is below
/// 4e-8.
HWY_INLINE Vec<float> gelu_derivative(Vec<float> x) {
  using V = Vec<float>;
  const V factor =
      polynomial(abs(x), 0.5, -0.797880634, 0.249931021, -0.132562591, 0.0612443673, -0.024410114,
                 0.00800265535, -0.00200030165, 0.000345985133, -3.60401534e-05, 1.67823508e-06);
  const V tail =
      choose(abs(x) > V(6), V(0), factor * power_of_two(x * x, -0.5 * std::numbers::log2e));
  return choose(x < V(0), tail, V(1) - tail);
}

/// Within 1e-7. The tail's logarithm is a minimax fit up to 6, beyond which the tail is below 1e-9.
HWY_INLINE Vec<float> normal_cdf(Vec<float> x) {
  using V = Vec<float>;
  const V exponent = polynomial(abs(x), -1, -1.1511076, -0.459180583, -0.0525981684, 0.00723322989,
                                -0.000281566046, -0.000121097802, 2.47287565e-05, -1.5421609e-06);
  const V tail = choose(abs(x) > V(6), V(0), power_of_two(exponent, 1));
  return choose(x < V(0), tail, V(1) - tail);
}

// For a function whose polynomials should hide each other's latency. On x86, GCC interleaves
// independent instructions only on request.
#undef TW_INTERLEAVED
#if HWY_COMPILER_GCC_ACTUAL
#define TW_INTERLEAVED [[gnu::optimize("schedule-insns", "sched-pressure")]]
#else
#define TW_INTERLEAVED
#endif
