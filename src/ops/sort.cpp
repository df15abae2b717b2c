#include "ops/sort.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/checks.hpp"
#include "ops/convert.hpp"
#include "ops/gather.hpp"
#include "ops/map.hpp"

namespace tilewise {
namespace {
#include "scalar/order.inc"
}  // namespace

std::string Sort::describe() const { return "sorting_order"; }

Signature Sort::signature(const NodeTypes& types) const {
  Shape loops = types.result();
  Accesses lines = entrywise(loops, loops);
  lines.back() = Access::whole();
  const auto length = static_cast<double>(loops.back());
  loops.pop_back();
  return {.loops = loops,
          .operands = {lines},
          .results = {lines},
          .work = entrywise_work * length * std::log2(2 * length)};
}

Values Sort::gradients(const Backward& /*node*/) const { return Values(1); }

void Sort::evaluate(const NodeTypes& types, std::span<const Array> operands,
                    std::span<Array> results) const {
  const Index length = types.result().back();
  for (Index first = 0; first < entries(types.result()); first += length) {
    find_sorting_order(std::span(operands[0].values).subspan(first, length),
                       std::span(results[0].values).subspan(first, length));
  }
}

Value sorting_order(Value x) {
  const int last = x.rank() - 1;
  check_axis(x.shape(), std::max(last, 0));
  if (x.dtype() == DType::i64) {
    // A double holds only 53 bits, so sort by the low half and then by the high half.
    const Value by_low = sorting_order(convert(map("BitwiseAnd", {x, 0x1p32 - 1}), DType::f64));
    const Value high = convert(map("ShiftRight", {x, 32}), DType::f64);
    return gather(by_low, sorting_order(gather(high, by_low, last)), last);
  }
  return x.graph().add(std::make_shared<Sort>(), {convert(x, DType::f64)}, {DType::f64, x.shape()});
}

void find_sorting_order(std::span<const double> line, std::span<double> order) {
  std::iota(order.begin(), order.end(), 0.0);
  std::ranges::sort(order, [&](double one, double other) {
    const auto i = static_cast<Index>(one);
    const auto j = static_cast<Index>(other);
    return precedes(line[i], i, line[j], j);
  });
}

}  // namespace tilewise
