// The names that scalar/operators.inc declares its operators with, on the host and on the GPU.

// What a gradient reads besides `dy`. These combine with `|`.
inline constexpr unsigned nothing = 0;
inline constexpr unsigned input0 = 1;
inline constexpr unsigned input1 = 2;
inline constexpr unsigned input2 = 4;
inline constexpr unsigned output = 8;
// Gradients that need no formula.
inline constexpr unsigned passes_dy = 16;
inline constexpr unsigned no_gradient = 32;

// An operator's traits, which also combine. Without any, it takes only floats.
inline constexpr unsigned takes_integers = 1;
inline constexpr unsigned refuses_floats = 2;
/// Its result is 1 or 0.
inline constexpr unsigned predicate = 4;

template <class... Operator> struct List {};
