#include "geometry/resampling.hpp"

namespace tilewise {

Interval inputs_read(const Resampling& resampling, Interval outputs) {
  const auto [rule, inputs, all_outputs, before] = resampling;
  // The extremes lie at the ends, or where a reflection turns round.
  Interval read{inputs, 0};
  for (const Index output : {outputs.begin, outputs.end - 1, before, before + inputs - 1}) {
    if (!outputs.contains(output)) continue;
    const auto [input, weight] = resampling.blend(output);
    read = {std::min(read.begin, input), std::max(read.end, input + (weight > 0 ? 2 : 1))};
  }
  return read;
}

}  // namespace tilewise
