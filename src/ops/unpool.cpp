#include "ops/unpool.hpp"

#include <cmath>
#include "ops/convert.hpp"
#include "ops/gather.hpp"
#include "ops/generate.hpp"
#include "ops/map.hpp"
#include "ops/reduce.hpp"
#include "ops/reshape.hpp"
#include "ops/windowed.hpp"

namespace tilewise {
namespace {

/// Along one axis: the coordinate of the nth neighbour of a position, or a negative number.
using Neighbour = std::function<Value(const Window&, Value place, Value nth)>;

/// 1 x 1 x (places x neighbours): row-major indices into `targets`, or -1.
Value neighbours_of(Graph& graph, const Shape& places, const Shape& counts, const Shape& targets,
                    const Windows& windows, const Neighbour& neighbour) {
  const Type table{DType::f64, joined(places, counts)};
  Value index = constant(graph, 0, table);
  for (int axis = 0; axis < count_of(windows); ++axis) {
    const Value own = neighbour(windows[axis], iota(graph, table, axis),
                                iota(graph, table, count_of(windows) + axis));
    const auto extent = static_cast<double>(targets[axis]);
    index = where(map("GreaterEqual", {map("Min", {own, index}), 0}) * map("Less", {own, extent}),
                  multiply_add(index, extent, own), -1);
  }
  return reshape(index, {1, 1, entries(table.shape)});
}

/// Gathers samples x channels x places x neighbours, with -infinity for a missing neighbour.
Value around(Value x, Value neighbours, Index places) {
  const Value picked =
      gather(reshape(x, {x.extent(0), x.extent(1), x.sample_size() / x.extent(1)}), neighbours, 2);
  const Value all = where(convert(map("Less", {neighbours, 0}), x.dtype()), -HUGE_VAL, picked);
  return reshape(all, {x.extent(0), x.extent(1), places, neighbours.extent(2) / places});
}

}  // namespace

Value unpool(Value values, Value image, const Windows& windows) {
  Graph& graph = values.graph();
  const Shape inputs = drop_front(image.shape(), first_spatial_axis);
  const Shape outputs = drop_front(values.shape(), first_spatial_axis);
  const auto number = [](Index value) { return static_cast<double>(value); };
  const Value taps =
      neighbours_of(graph, outputs, window_sizes(windows), inputs, windows,
                    [&](const Window& window, Value output, Value tap) {
                      return output * number(window.stride) - number(window.pad) + tap;
                    });
  const Value winning_taps = argmax(around(image, taps, entries(outputs)), {3});
  const Value winners = gather(
      reshape(taps, {1, 1, entries(outputs), taps.extent(2) / entries(outputs)}), winning_taps, 3);

  Shape overlaps;
  for (const Window& window : windows) overlaps.push_back(ceil_div(window.size, window.stride));
  const Value covers = neighbours_of(
      graph, inputs, overlaps, outputs, windows, [&](const Window& window, Value input, Value nth) {
        const Value padded = input + number(window.pad);
        const Value output = map("Floor", {padded / number(window.stride)}) - nth;
        return where(map("Less", {padded - output * number(window.stride), number(window.size)}),
                     output, -1);
      });
  const Value rivals = around(winners, covers, entries(inputs));
  const Value offers = around(values, covers, entries(inputs));
  const Value is_lost =
      map("GreaterEqual", {rivals, 0}) * map("NotEqual", {rivals, iota(graph, rivals.type(), 2)});
  const Value best = max(where(convert(is_lost, values.dtype()), 0, offers), {3});
  return reshape(where(map("Equal", {best, -HUGE_VAL}), 0, best), image.shape());
}

}  // namespace tilewise
