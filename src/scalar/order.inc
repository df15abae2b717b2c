// The sort comparator. Shared by the host and the GPU, so no includes and no guard.

/// Whether entry `i` with the value `a` comes before entry `j` with `b`. NaN comes last, and equal
/// values keep their order.
constexpr bool precedes(double a, Index i, double b, Index j) {
  if (a != a || b != b) return a == a || (b != b && i < j);
  return a < b || (a == b && i < j);
}
