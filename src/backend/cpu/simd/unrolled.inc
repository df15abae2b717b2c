// This file is included once per instruction set, inside that set's namespace.

/// Calls `body.operator()<i>()` for each i in [0, Count).
template <int Count, class Body> HWY_INLINE void unrolled(const Body& body) {
  [&]<int... I>(std::integer_sequence<int, I...>) HWY_ATTR __attribute__((always_inline)) {
    (body.template operator()<I>(), ...);
  }(std::make_integer_sequence<int, Count>());
}

#undef TW_EACH
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name to declare.
#define TW_EACH(i) [&]<int i>() HWY_ATTR __attribute__((always_inline))
