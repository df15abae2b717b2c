#include "backend/cpu/simd/score_rows.hpp"

#include <cmath>
#include <limits>
#include <numbers>

#include "backend/cpu/simd/scalar_math.hpp"
#include "backend/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/score_rows.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

#include "backend/cpu/simd/math.inc"

using V = Vec<float>;
using Kind = ScoreModifier::Kind;
constexpr Tag<float> d;
constexpr Index lanes = hn::MaxLanes(d);
constexpr float infinity = std::numeric_limits<float>::infinity();

HWY_INLINE V load(const float* source) { return hn::LoadU(d, source); }
HWY_INLINE void store(V value, float* target) { hn::StoreU(value.raw, d, target); }

/// For x <= 0 or NaN. Subnormal results become 0, since products with them are slow.
HWY_INLINE V exponential(V x) {
  return choose(x < V(-80), V(0), power_of_two(x, std::numbers::log2e));
}

/// Replaces each vector `x` of a row by `update(x)`, four at a time.
template <class Update> HWY_INLINE void update_row(float* x, Index columns, Update update) {
  Index i = 0;
  for (; i + 3 * lanes < columns; i += 4 * lanes) {
    const std::array values = {update(load(x + i)), update(load(x + i + lanes)),
                               update(load(x + i + 2 * lanes)), update(load(x + i + 3 * lanes))};
    for (Index j = 0; j < 4; ++j) store(values[j], x + i + j * lanes);
  }
  for (; i < columns; i += lanes) store(update(load(x + i)), x + i);
}

/// Replaces each vector `x` of the block by `update(x, y)`, where `y` is that of `other`, of which
/// nothing is read past the block's columns.
template <class Update> HWY_INLINE void update_with(ScoreBlock block, Rows other, Update update) {
  for (Index row = 0; row < block.rows; ++row) {
    float* x = block.entries[row];
    const float* y = other[row];
    Index i = 0;
    HWY_UNROLL(2)
    for (; i + lanes <= block.columns; i += lanes) store(update(load(x + i), load(y + i)), x + i);
    if (i < block.columns)
      store(update(load(x + i), V(hn::LoadN(d, y + i, block.columns - i))), x + i);
  }
}

void modify(const ScoreBlock& scores, ScoreModifier modifier, Rows tensor) {
  const V fill(modifier.fill);
  if (modifier.kind == Kind::add) {
    update_with(scores, tensor, [](V x, V y) HWY_ATTR { return x + y; });
  } else if (modifier.kind == Kind::fill_where_set) {
    update_with(scores, tensor, [&](V x, V y) HWY_ATTR { return choose(y == V(0), x, fill); });
  } else {
    update_with(scores, tensor, [&](V x, V y) HWY_ATTR { return choose(y == V(0), fill, x); });
  }
}

bool hides_all(const ScoreBlock& scores, ScoreModifier modifier, Rows tensor) {
  if (modifier.kind != Kind::add && modifier.fill != -infinity) return false;
  const V special(modifier.kind == Kind::add ? -infinity : 0);
  // The last row of a causal mask shows the most.
  for (Index row = tensor.pitch == 0 ? 0 : scores.rows - 1; row >= 0; --row) {
    for (Index i = 0; i < scores.columns; i += lanes) {
      const Index count = std::min(lanes, scores.columns - i);
      const Mask<float> is_special = V(hn::LoadN(d, tensor[row] + i, count)) == special;
      const Mask<float> shows = modifier.kind == Kind::fill_where_set ? is_special : !is_special;
      if (!hn::AllFalse(d, hn::And(shows.raw, hn::FirstN(d, count)))) return false;
    }
  }
  return true;
}

void hide(const ScoreBlock& scores, Index visible) {
  for (Index row = 0; row < scores.rows; ++row) {
    const Index count = std::clamp<Index>(visible + row, 0, scores.columns);
    float* x = scores.entries[row];
    Index i = count / lanes * lanes;
    if (i < count) {
      store(choose({hn::FirstN(d, count - i)}, load(x + i), V(-infinity)), x + i);
      i += lanes;
    }
    for (; i < scores.columns; i += lanes) store(V(-infinity), x + i);
  }
}

TW_INTERLEAVED void exponentiate(const ScoreBlock& block, const RunningSoftmax& state) {
  const auto [entries, rows, columns] = block;
  std::array<float, most_block_rows> factors = {};
  for (Index row = 0; row < rows; ++row) {
    const float* x = entries[row];
    auto even = hn::Set(d, state.maxima[row]);
    auto odd = even;
    Index i = 0;
    for (; i + lanes < columns; i += 2 * lanes) {
      even = hn::Max(even, load(x + i).raw);
      odd = hn::Max(odd, load(x + i + lanes).raw);
    }
    if (i < columns) even = hn::Max(even, load(x + i).raw);
    const float greatest = hn::ReduceMax(d, hn::Max(even, odd));
    factors[row] = std::exchange(state.maxima[row], greatest) - greatest;
  }
  for (Index row = 0; row < rows; row += lanes)
    store(exponential(load(&factors[row])), &factors[row]);
  for (Index row = 0; row < rows; ++row) {
    const V greatest(state.maxima[row]);
    V sum(0);
    update_row(entries[row], columns, [&](V x) HWY_ATTR {
      const V power = exponential(x - greatest);
      sum = sum + power;
      return power;
    });
    state.sums[row] = state.sums[row] * factors[row] + hn::ReduceSum(d, sum.raw);
    float* totals = state.totals[row];
    for (Index i = 0; i < state.totals.pitch; i += lanes)
      store(load(totals + i) * V(factors[row]), totals + i);
  }
}

TW_INTERLEAVED void normalize(const ScoreBlock& block, Rows statistics) {
  const auto [entries, rows, columns] = block;
  for (Index row = 0; row < rows; ++row) {
    const V greatest(statistics[row][0]);
    const V reciprocal(statistics[row][1]);
    update_row(entries[row], columns,
               [&](V x) HWY_ATTR { return exponential(x - greatest) * reciprocal; });
  }
}

void drop(const ScoreBlock& block, const AttentionDropout& dropout, Rows numbers) {
  const V bound(dropout.kept_below);
  const V scale(dropout.scale);
  update_with(block, numbers,
              [&](V x, V y) HWY_ATTR { return x * choose(y < bound, scale, V(0)); });
}

void differentiate(const ScoreBlock& gradient, Rows probabilities, Rows output_products) {
  const auto [entries, rows, columns] = gradient;
  for (Index row = 0; row < rows; ++row) {
    float* x = entries[row];
    const float* y = probabilities[row];
    const V product(*output_products[row]);
    HWY_UNROLL(2)
    for (Index i = 0; i < columns; i += lanes) store((load(x + i) - product) * load(y + i), x + i);
  }
}

void accumulate(const ScoreBlock& terms, Rows totals) {
  const auto [entries, rows, columns] = terms;
  for (Index row = 0; row < rows; ++row) {
    const float* x = entries[row];
    float* y = totals[row];
    Index i = 0;
    for (; i + lanes <= columns; i += lanes) store(load(x + i) + load(y + i), y + i);
    for (; i < columns; ++i) y[i] += x[i];
  }
}

ScoreRoutines target_routines() {
  return {modify, hides_all, hide, exponentiate, normalize, drop, differentiate, accumulate};
}

}  // namespace
}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewise::cpu {

HWY_EXPORT(target_routines);

ScoreRoutines score_routines() { return HWY_DYNAMIC_DISPATCH(target_routines)(); }

}  // namespace tilewise::cpu
#endif
