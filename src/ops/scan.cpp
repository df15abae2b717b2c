#include "ops/scan.hpp"

#include "ops/concat.hpp"
#include "ops/map.hpp"
#include "ops/slice.hpp"

namespace tilewise {

Value running_sum(Value x, int axis) {
  const Index extent = x.extent(axis);
  for (Index reach = 1; reach < extent; reach *= 2)
    x = x + pad(slice(x, axis, {0, extent - reach}), axis, reach, extent);
  return x;
}

Value product(Value x, int axis) {
  const Index extent = x.extent(axis);
  if (extent == 1) return x;
  const Index half = extent / 2;
  const Value low = slice(x, axis, {0, half});
  const Value pairs = product(low * slice(x, axis, {half, 2 * half}), axis);
  return extent % 2 == 0 ? pairs : pairs * slice(x, axis, {extent - 1, extent});
}

}  // namespace tilewise
