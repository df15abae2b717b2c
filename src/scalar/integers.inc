// Integer arithmetic and conversions that are defined for all arguments, and so are the same on
// every device. Shared by the host and the GPU, so no includes and no guard.

template <class T> inline constexpr bool is_float = false;
template <> inline constexpr bool is_float<float> = true;
template <> inline constexpr bool is_float<double> = true;
template <class T> inline constexpr bool is_bool = false;
template <> inline constexpr bool is_bool<bool> = true;

/// A float rounds toward zero and saturates at 64 bits, where NaN gives the least. An integer
/// wraps. Anything but zero is true.
template <class To, class From> constexpr To converted(From number) {
  if constexpr (is_bool<To>) {
    return number != From(0);
  } else if constexpr (is_float<From> && !is_float<To>) {
    constexpr Index greatest = 0x7FFFFFFFFFFFFFFF;
    if (number >= From(0x1p63)) return static_cast<To>(greatest);
    return static_cast<To>(number >= From(-0x1p63) ? static_cast<Index>(number) : -greatest - 1);
  } else {
    return static_cast<To>(number);
  }
}

/// A 64-bit integer, with the functions that scalar/operators.inc needs. Overflow wraps, and both
/// the quotient and the remainder of a division by zero are 0.
class Integer {
 public:
  constexpr explicit Integer(Index number) : value_(number) {}
  constexpr explicit operator Index() const { return value_; }

  friend constexpr Integer operator+(Integer a, Integer b) { return of(a.bits() + b.bits()); }
  friend constexpr Integer operator-(Integer a, Integer b) { return of(a.bits() - b.bits()); }
  friend constexpr Integer operator*(Integer a, Integer b) { return of(a.bits() * b.bits()); }
  friend constexpr Integer operator&(Integer a, Integer b) { return of(a.bits() & b.bits()); }
  friend constexpr Integer operator|(Integer a, Integer b) { return of(a.bits() | b.bits()); }
  friend constexpr Integer operator^(Integer a, Integer b) { return of(a.bits() ^ b.bits()); }
  friend constexpr Integer operator~(Integer x) { return of(~x.bits()); }
  friend constexpr Integer operator-(Integer x) { return of(0 - x.bits()); }
  /// Rounds toward zero.
  friend constexpr Integer operator/(Integer a, Integer b) {
    return b.value_ == 0 || b.value_ == -1 ? a * b : Integer(a.value_ / b.value_);
  }
  /// A distance outside [0, 64) shifts all bits out.
  friend constexpr Integer operator<<(Integer a, Integer b) {
    return of(b.bits() < 64 ? a.bits() << b.bits() : 0);
  }
  friend constexpr Integer operator>>(Integer a, Integer b) {
    return Integer(a.value_ >> (b.bits() < 64 ? b.bits() : 63));
  }

  friend constexpr bool operator==(Integer a, Integer b) { return a.value_ == b.value_; }
  friend constexpr bool operator<(Integer a, Integer b) { return a.value_ < b.value_; }
  friend constexpr bool operator<=(Integer a, Integer b) { return a.value_ <= b.value_; }
  friend constexpr bool operator>(Integer a, Integer b) { return a.value_ > b.value_; }
  friend constexpr bool operator>=(Integer a, Integer b) { return a.value_ >= b.value_; }

  friend constexpr bool is_true(Integer x) { return x.value_ != 0; }
  friend constexpr bool isfinite(Integer /*x*/) { return true; }
  friend constexpr Integer abs(Integer x) { return x.value_ < 0 ? -x : x; }
  friend constexpr Integer round(Integer x) { return x; }
  friend constexpr Integer rint(Integer x) { return x; }
  friend constexpr Integer ceil(Integer x) { return x; }
  friend constexpr Integer floor(Integer x) { return x; }
  friend constexpr Integer trunc(Integer x) { return x; }
  friend constexpr Integer fma(Integer a, Integer b, Integer c) { return a * b + c; }
  friend constexpr Integer fmod(Integer a, Integer b) { return b.value_ == 0 ? b : a - a / b * b; }
  /// A negative power rounds toward zero.
  friend constexpr Integer pow(Integer a, Integer b) {
    if (b.value_ < 0 && a.value_ != 1 && a.value_ != -1) return Integer(0);
    Integer power(1);
    for (Bits left = b.bits(); left != 0; left >>= 1, a = a * a) {
      if ((left & 1) != 0) power = power * a;
    }
    return power;
  }

 private:
  using Bits = unsigned long long;

  static constexpr Integer of(Bits bits) { return Integer(static_cast<Index>(bits)); }
  constexpr Bits bits() const { return static_cast<Bits>(value_); }

  Index value_;
};
