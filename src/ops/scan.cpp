#include "ops/scan.hpp"

#include "ops/checks.hpp"
#include "ops/convert.hpp"
#include "ops/gather.hpp"
#include "ops/generate.hpp"
#include "ops/map.hpp"

namespace tilewise {
namespace {

Value scan(Value x, ScanKind kind, int axis, bool reverses = false) {
  check_axis(x.shape(), axis);
  if (x.extent(axis) == 1) return x;
  const Value wide = widen(x);
  return convert(
      x.graph().add(std::make_shared<PrefixScan>(kind, axis, reverses), {wide}, wide.type()),
      x.dtype());
}

Value indices_of_maxima(Value x, Value maxima, int axis) {
  const Value wins = map("LogicalOr", {map("Equal", {x, maxima}), map("NotEqual", {x, x})});
  return cummax(convert(wins, DType::i64) * iota(x.graph(), {DType::i64, x.shape()}, axis), axis);
}

/// Dividing the products by `x` works only before a line's first zero. That zero's own gradient
/// needs the products without it, and the entries after it have none.
Value gradient_of_products(Value x, Value y, Value dy, int axis) {
  const Value is_zero = map("Equal", {x, 0});
  const Value zeros = cumsum(is_zero, axis);
  const Value is_first = is_zero * map("Equal", {zeros, 1});
  const Value before = cumsum(dy * y, axis, true) / x;
  const Value at_first = cumsum(dy * cumprod(where(is_first, 1, x), axis), axis, true);
  return where(zeros, where(is_first, at_first, 0), before);
}

}  // namespace

std::string PrefixScan::describe() const {
  constexpr std::array names = {"cumsum", "cumprod", "cummax"};
  return fmt::format("{}[{}{}]", names[static_cast<int>(kind)], axis, reverses ? " reversed" : "");
}

Signature PrefixScan::signature(const NodeTypes& types) const {
  Shape loops = types.result();
  const auto length = static_cast<double>(std::exchange(loops[axis], 1));
  const Accesses lines = entrywise(types.result(), loops);
  return {.loops = loops, .operands = {lines}, .results = {lines}, .work = entrywise_work * length};
}

Values PrefixScan::gradients(const Backward& node) const {
  const Value x = node.operands[0];
  if (kind == ScanKind::sum) return {cumsum(node.dy, axis, !reverses)};
  if (kind == ScanKind::product) return {gradient_of_products(x, node.y, node.dy, axis)};
  return {scatter(node.dy, indices_of_maxima(x, node.y, axis), axis, x.shape())};
}

void PrefixScan::evaluate(const NodeTypes& types, std::span<const Array> operands,
                          std::span<Array> results) const {
  const Index length = types.result()[axis];
  for_each_position(signature(types).loops, [&](Position at) {
    double total = 0;
    for (Index i = 0; i < length; ++i) {
      at[axis] = reverses ? length - 1 - i : i;
      results[0][at] = total = i == 0 ? operands[0][at] : scan_step(kind, total, operands[0][at]);
    }
  });
}

Value cumsum(Value x, int axis, bool reverses) {
  return scan(widen_for_sums(x), ScanKind::sum, axis, reverses);
}

Value cumprod(Value x, int axis) { return scan(widen_for_sums(x), ScanKind::product, axis); }

Value cummax(Value x, int axis) { return scan(x, ScanKind::max, axis); }

Value cummax_indices(Value x, int axis) { return indices_of_maxima(x, cummax(x, axis), axis); }

}  // namespace tilewise
