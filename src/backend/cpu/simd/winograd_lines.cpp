#include "backend/cpu/simd/winograd_lines.hpp"

#include <utility>

#include "backend/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/winograd_lines.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// The points are 0, one or two pairs of opposite numbers, and infinity, in that order. Opposite
// points share their even and odd terms. The pairs 2/3 and 3/2 are more accurate than 1 and 2.
template <int Points> constexpr int pairs = Points / 2 - 1;

template <int Points> constexpr float power(int pair, int exponent) {
  const double point = Points == 4 ? 1 : (pair == 0 ? 2.0 / 3 : 1.5);
  double product = 1;
  for (int i = 0; i < exponent; ++i) product *= point;
  return static_cast<float>(product);
}

/// The reciprocal of the product of a point's distances from the other finite ones.
template <int Points> constexpr float weight(int pair) {
  const double square = pair == 0 ? 4.0 / 9 : 2.25;
  return Points == 4 ? 0.5F : static_cast<float>(0.5 / (square * square - 1));
}

#include "backend/cpu/simd/unrolled.inc"

template <class D, int Count> using Line = std::array<hn::Vec<D>, Count>;

/// `sum + factor * term`, or just the product for the first term.
template <bool IsFirst, class D, class V> HWY_INLINE V plus(D d, V sum, float factor, V term) {
  if (factor == 1) return IsFirst ? term : hn::Add(sum, term);
  return IsFirst ? hn::Mul(hn::Set(d, factor), term) : hn::MulAdd(hn::Set(d, factor), term, sum);
}

/// A polynomial's values at the points.
template <int Points, int Terms, bool IsWeighted, class D>
HWY_INLINE Line<D, Points> evaluate(D d, const Line<D, Terms>& terms) {
  Line<D, Points> values;
  values.front() = terms.front();
  values.back() = terms.back();
  unrolled<pairs<Points>>(TW_EACH(Pair) {
    constexpr float scale = IsWeighted ? weight<Points>(Pair) : 1;
    Line<D, 2> sums = {terms[0], terms[1]};
    unrolled<Terms>(TW_EACH(J) {
      constexpr float factor = scale * power<Points>(Pair, J);
      sums[J % 2] = plus<(J < 2)>(d, sums[J % 2], factor, terms[J]);
    });
    values[1 + 2 * Pair] = hn::Add(sums[0], sums[1]);
    values[2 + 2 * Pair] = hn::Sub(sums[0], sums[1]);
  });
  return values;
}

/// The adjoint of `evaluate`.
template <int Points, int Terms, bool IsWeighted, class D>
HWY_INLINE Line<D, Terms> collect(D d, const Line<D, Points>& values) {
  Line<D, Terms> terms;
  unrolled<Terms>(TW_EACH(J) { terms[J] = J == 0 ? values.front() : values.back(); });
  unrolled<pairs<Points>>(TW_EACH(Pair) {
    constexpr float scale = IsWeighted ? weight<Points>(Pair) : 1;
    const Line<D, 2> sums = {hn::Add(values[1 + 2 * Pair], values[2 + 2 * Pair]),
                             hn::Sub(values[1 + 2 * Pair], values[2 + 2 * Pair])};
    unrolled<Terms>(TW_EACH(J) {
      constexpr bool is_first = Pair == 0 && J > 0 && J < Terms - 1;
      constexpr float factor = scale * power<Points>(Pair, J);
      terms[J] = plus<is_first>(d, terms[J], factor, sums[J % 2]);
    });
  });
  return terms;
}

/// The input transform: for each point, the dot product of the image with the coefficients of the
/// polynomial that is 0 at all other finite points.
template <int Points, class D> HWY_INLINE Line<D, Points> spread(D d, const Line<D, Points>& x) {
  if constexpr (Points == 4) {
    return {hn::Sub(x[0], x[2]), hn::Add(x[2], x[1]), hn::Sub(x[2], x[1]), hn::Sub(x[3], x[1])};
  } else {
    Line<D, Points> values;
    constexpr float both = power<Points>(0, 2) + power<Points>(1, 2);
    values.front() = hn::NegMulAdd(hn::Set(d, both), x[2], hn::Add(x[0], x[4]));
    values.back() = hn::NegMulAdd(hn::Set(d, both), x[3], hn::Add(x[1], x[5]));
    unrolled<2>(TW_EACH(Pair) {
      constexpr float point = power<Points>(Pair, 1);
      constexpr float other = power<Points>(1 - Pair, 2);
      const auto even = hn::NegMulAdd(hn::Set(d, other), x[2], x[4]);
      const auto odd = hn::NegMulAdd(hn::Set(d, other), x[1], x[3]);
      values[1 + 2 * Pair] = hn::MulAdd(hn::Set(d, point), odd, even);
      values[2 + 2 * Pair] = hn::NegMulAdd(hn::Set(d, point), odd, even);
    });
    return values;
  }
}

template <int Rule, Transform Kind> struct Formula {
  static constexpr WinogradRule rule = winograd_rules[Rule];
  static constexpr bool is_filter = Kind == Transform::filter || Kind == Transform::filter_gradient;
  static constexpr bool returns = Kind >= Transform::output;
  static constexpr int points = rule.points();
  static constexpr int terms =
      Kind == Transform::image ? points : (is_filter ? rule.taps : rule.outputs);
  static constexpr int read = returns ? points : terms;
  static constexpr int written = returns ? terms : points;

  template <class D> HWY_INLINE static Line<D, written> apply(D d, const Line<D, read>& line) {
    if constexpr (Kind == Transform::image) {
      return spread<points>(d, line);
    } else if constexpr (returns) {
      return collect<points, terms, is_filter>(d, line);
    } else {
      return evaluate<points, terms, is_filter>(d, line);
    }
  }
};

template <class F, int Floats>
void run_pass(const Sweep& given, const float* source, float* target) {
  const hn::CappedTag<float, Floats> d;
  constexpr Index lanes = hn::MaxLanes(d);
  const auto [counts, from, to, source_lead, target_lead] = given;
  for (Index i = 0; i < counts[0]; ++i) {
    const float* in = source + i * from[0];
    float* out = target + i * to[0];
    for (Index j = counts[1]; j > 0; --j, in += from[1], out += to[1]) {
      if (source_lead != 0) {
        unrolled<F::read>(TW_EACH(K) { hwy::Prefetch(in + source_lead + K * from[2]); });
      }
      if (target_lead != 0) {
        unrolled<F::written>(TW_EACH(K) { hwy::Prefetch(out + target_lead + K * to[2]); });
      }
      unrolled<Floats / lanes>(TW_EACH(Part) {
        Line<decltype(d), F::read> line;
        unrolled<F::read>(TW_EACH(K) { line[K] = hn::LoadU(d, in + K * from[2] + Part * lanes); });
        const auto result = F::apply(d, line);
        unrolled<F::written>(
            TW_EACH(K) { hn::StoreU(result[K], d, out + K * to[2] + Part * lanes); });
      });
    }
  }
}

LinePass find_pass(WinogradRule rule, Transform transform, bool is_half) {
  LinePass found = nullptr;
  unrolled<winograd_rules.size()>(TW_EACH(Rule) {
    unrolled<static_cast<int>(Transform::filter_gradient) + 1>(TW_EACH(Kind) {
      using F = Formula<Rule, static_cast<Transform>(Kind)>;
      if (rule == F::rule && transform == static_cast<Transform>(Kind)) {
        found = is_half ? run_pass<F, line_floats / 2> : run_pass<F, line_floats>;
      }
    });
  });
  return found;
}

using Tag = hn::CappedTag<float, line_floats>;
constexpr Index lanes = hn::MaxLanes(Tag());

void stage(const TilePart& given, const float* source, float* staged) {
  const auto [extents, inside, strides, floats] = given;
  const auto clear = [](float* line) HWY_ATTR {
    for (Index i = 0; i < line_floats; i += lanes) hn::StoreU(hn::Zero(Tag()), Tag(), line + i);
  };
  for (Index d = 0; d < extents[0]; ++d) {
    for (Index h = 0; h < extents[1]; ++h) {
      float* row = staged + d * staged_strides[0] + h * staged_strides[1];
      const bool has_row = inside[0].contains(d) && inside[1].contains(h);
      const Interval held = has_row ? inside[2] : Interval{};
      for (Index w = 0; w < held.begin; ++w) clear(row + w * line_floats);
      for (Index w = held.end; w < extents[2]; ++w) clear(row + w * line_floats);
      Index at = (d - inside[0].begin) * strides[0] + (h - inside[1].begin) * strides[1];
      for (Index w = held.begin; w < held.end; ++w, at += strides[2]) {
        float* line = row + w * line_floats;
        if (HWY_LIKELY(floats == line_floats)) {
          for (Index i = 0; i < line_floats; i += lanes) {
            hn::StoreU(hn::LoadU(Tag(), source + at + i), Tag(), line + i);
          }
          continue;
        }
        clear(line);
        for (Index i = 0; i < floats; i += lanes) {
          hn::StoreU(hn::LoadN(Tag(), source + at + i, floats - i), Tag(), line + i);
        }
      }
    }
  }
}

void unstage(const TilePart& given, const float* staged, float* target) {
  const auto [extents, inside, strides, floats] = given;
  for (Index d = 0; d < inside[0].end; ++d) {
    for (Index h = 0; h < inside[1].end; ++h) {
      for (Index w = 0; w < inside[2].end; ++w) {
        const float* line =
            staged + d * staged_strides[0] + h * staged_strides[1] + w * line_floats;
        float* out = target + d * strides[0] + h * strides[1] + w * strides[2];
        Index i = 0;
        for (; i + lanes <= floats; i += lanes)
          hn::StoreU(hn::LoadU(Tag(), line + i), Tag(), out + i);
        if (i < floats) hn::StoreN(hn::LoadU(Tag(), line + i), Tag(), out + i, floats - i);
      }
    }
  }
}

LineRoutines target_routines() { return {find_pass, stage, unstage}; }

}  // namespace
}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewise::cpu {

HWY_EXPORT(target_routines);

LineRoutines line_routines() { return HWY_DYNAMIC_DISPATCH(target_routines)(); }

}  // namespace tilewise::cpu
#endif
