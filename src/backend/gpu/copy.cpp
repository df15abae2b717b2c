#include <bit>
#include <numeric>

#include <fmt/format.h>

#include "backend/gpu/lowering.hpp"
#include "backend/gpu/sweep.hpp"
#include "backend/gpu/text.hpp"
#include "backend/nest.hpp"
#include "ops/concat.hpp"

namespace tilewise::gpu {
namespace {

constexpr int from = 0;
constexpr int to = 1;
constexpr Index tile_bytes = 16384;
constexpr Index tile_side = 64;

DType arithmetic_of(const View& source, const View& target) {
  if (widened(source.layout.dtype) == DType::i64) return DType::i64;
  const bool is_double = source.layout.dtype == DType::f64 || target.layout.dtype == DType::f64;
  return is_double ? DType::f64 : DType::f32;
}

/// `rows` has the loop that is contiguous in the source, then the loop contiguous in the target.
Action transposition(const std::array<View, 2>& views, const std::array<Loop, 2>& rows,
                     Nest outer) {
  const DType dtype = arithmetic_of(views[from], views[to]);
  // If one side of the tile is short, the other can be longer.
  const auto room_beside = [&](Index side) {
    return tile_bytes / size_of(dtype) / static_cast<Index>(std::bit_ceil(std::size_t(side)));
  };
  std::array<Index, 2> sides{};
  sides[from] = std::min(rows[from].extent, room_beside(std::min(rows[to].extent, tile_side)));
  sides[to] = std::min(rows[to].extent, room_beside(sides[from]));
  for (const int side : {to, from}) {
    Loop tiles{ceil_div(rows[side].extent, sides[side]), rows[side].strides};
    for (Index& stride : tiles.strides) stride *= sides[side];
    outer.push_back(tiles);
  }
  std::vector<std::string> names;
  Shape extents;
  for (const Loop& loop : outer) {
    names.push_back(fmt::format("k{}", names.size()));
    extents.push_back(loop.extent);
  }
  std::array<std::string, 2> types;
  std::array<std::string, 2> starts = {"p0", "p1"};
  for (const int side : {from, to}) {
    const DType stored = views[side].layout.dtype;
    Strides strides = {rows[1 - side].strides[side]};
    for (int i = 0; i < count_of(outer); ++i) {
      if (extents[i] == 1) continue;
      strides.push_back(outer[i].strides[side]);
      starts[side] += fmt::format(" + {} * {}", names[i], strides.back() * size_of(stored));
    }
    const Index most = std::gcd(16 / size_of(stored), std::gcd(sides[side], rows[side].extent));
    types[side] =
        fmt::format("TileSide<{}, {}, {}, {}>", type_name(stored), sides[side],
                    pack_size(stored, most, views[side].misalignment, strides), strides[0]);
  }
  const auto left = [&](int side) {
    return fmt::format("{} - {} * {}", rows[side].extent, names.rbegin()[side], sides[side]);
  };
  const std::string code =
      fmt::format("using I = long long;\n{}transpose_tile<{}, {}, {}>({}, {}, {}, {}, pool);\n",
                  unravel("block", names, extents), type_name(dtype), types[from], types[to],
                  starts[from], starts[to], left(from), left(to));
  return {Routine{code, entries(extents), (sides[from] | 1) * sides[to] * size_of(dtype)},
          {views[from].address, views[to].address}};
}

}  // namespace

void copy(const View& source, const View& target, const Settings& settings, Recipe& recipe) {
  Nest nest =
      make_nest(target.layout.shape(), target.layout.order(), {source.layout, target.layout});
  const auto unit = std::ranges::find(nest, 1, [](const Loop& loop) { return loop.strides[from]; });
  if (unit < nest.end() - 1 && nest.back().strides[to] == 1) {
    const Loop across = take_loop(nest, static_cast<int>(unit - nest.begin()));
    const Loop down = take_loop(nest);
    recipe.actions.push_back(transposition({source, target}, {across, down}, nest));
    return;
  }
  Sweep sweep(arithmetic_of(source, target), settings);
  std::array<Sweep::Place, 2> places = {{{source}, {target}}};
  for (const Loop& loop : nest) {
    const std::string variable = sweep.keep(loop.extent);
    for (const int side : {from, to})
      places[side].terms.push_back({variable, loop.strides[side], &loop == &nest.back()});
  }
  sweep.vectorize();
  sweep.write(places[to], sweep.read(places[from]));
  sweep.append_to(recipe);
}

void copy_overlap(const View& source, const View& target, bool adds, const Settings& settings,
                  Recipe& recipe) {
  Sweep sweep(arithmetic_of(source, target), settings);
  const auto [at, running] = walk(sweep, target);
  std::vector<std::string> shifted = at;
  std::string is_inside;
  for (int axis = 0; axis < target.layout.rank(); ++axis) {
    const Interval held = source.layout.box[axis];
    if (held == target.layout.box[axis]) continue;
    const Index shift = target.layout.box[axis].begin - held.begin;
    sweep.expect_index(shift);
    shifted[axis] = sweep.let(fmt::format("{} + {}", at[axis], shift));
    is_inside = both(is_inside, within(shifted[axis], held.size()));
    if (axis == running) sweep.vectorize(1);
  }
  std::string value = sweep.read(entry_of(source, shifted, running), is_inside);
  if (adds) value += " + " + sweep.read(entry_of(target, at, running));
  sweep.write(entry_of(target, at, running), value);
  sweep.append_to(recipe);
}

void fill_with_zeros(const View& target, const Settings& settings, Recipe& recipe) {
  Sweep sweep(widened(target.layout.dtype), settings);
  const auto [at, running] = walk(sweep, target);
  sweep.write(entry_of(target, at, running), "0");
  sweep.append_to(recipe);
}

Recipe lower_copy(const Call& call, const Settings& settings) {
  Recipe recipe;
  copy(View::of(call, 0), View::of(call, 1), settings, recipe);
  return recipe;
}

Recipe lower_concat(const Call& call, const Settings& settings) {
  const auto& concat = op_of<Concat>(call);
  const View result = View::of(call, count_of(call.operands));
  Box part = result.layout.box;
  Interval& range = part[concat.axis];
  range.end = range.begin;
  const auto up_to = [&](Index end) {
    range = {range.end, end};
    return result.part(part);
  };
  Recipe recipe;
  const auto close_gap = [&](Index end) {
    if (end > range.end) fill_with_zeros(up_to(end), settings, recipe);
  };
  for (int i = 0; i < count_of(call.operands); ++i) {
    const Interval held = call.operands[i].box[concat.axis];
    if (held.empty()) continue;
    close_gap(concat.starts[i] + held.begin);
    copy(View::of(call, i), up_to(concat.starts[i] + held.end), settings, recipe);
  }
  close_gap(result.layout.box[concat.axis].end);
  return recipe;
}

}  // namespace tilewise::gpu
