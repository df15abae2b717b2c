#include "geometry/resampling.hpp"

namespace tilewise {

Interval inputs_read(const Resampling& resampling, Interval outputs) {
  const auto [rule, inputs, all_outputs, before, factor] = resampling;
  // The extremes lie at the ends, or at a reflection's turning points.
  Interval read{inputs, 0};
  for (const Index output : {outputs.begin, outputs.end - 1, before, before + inputs - 1}) {
    if (!outputs.contains(output)) continue;
    const Resampling::Taps taps = resampling.taps(output);
    read = {std::min(read.begin, taps.first), std::max(read.end, taps.first + taps.count)};
  }
  return read;
}

}  // namespace tilewise
