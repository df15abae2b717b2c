// The step of a scan. Shared by the host and the GPU, so no includes and no guard.

enum class ScanKind : unsigned char { sum, product, max };

/// `V` is a double or an `Integer`. A maximum propagates NaN.
template <class V> constexpr V scan_step(ScanKind kind, V total, V next) {
  if (kind == ScanKind::sum) return total + next;
  if (kind == ScanKind::product) return total * next;
  return total < next || !(next == next) ? next : total;  // NOLINT(misc-redundant-expression)
}
