#include "geometry/resampling.hpp"

#include <cstdlib>

namespace tilewise {

Resampling::Blend Resampling::blend(Index output) const {
  const Index last = inputs - 1;
  const auto at = [&](double position) {
    const double inside = std::clamp(position, 0.0, static_cast<double>(last));
    const auto input = static_cast<Index>(inside);
    return Blend{input, inside - static_cast<double>(input)};
  };
  const auto scaled = [](double position, Index to, Index from) {
    return position * static_cast<double>(to) / static_cast<double>(from);
  };
  const auto position = static_cast<double>(output);
  switch (rule) {
    case Rule::nearest: return {output / (outputs / inputs)};
    case Rule::linear: return at(scaled(position + 0.5, inputs, outputs) - 0.5);
    case Rule::linear_by_corners:
      return at(scaled(position, last, std::max<Index>(outputs - 1, 1)));
    case Rule::reflect: return {last - std::abs(last - std::abs(output - before))};
    default: return {std::clamp<Index>(output - before, 0, last)};
  }
}

Interval Resampling::reach(Interval some) const {
  // The extremes lie at the ends, or where a reflection turns round.
  Interval read{inputs, 0};
  for (const Index output : {some.begin, some.end - 1, before, before + inputs - 1}) {
    if (!some.contains(output)) continue;
    const auto [input, weight] = blend(output);
    read = {std::min(read.begin, input), std::max(read.end, input + (weight > 0 ? 2 : 1))};
  }
  return read;
}

}  // namespace tilewise
