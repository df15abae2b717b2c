#include "backend/cpu/conv/polyphase.hpp"

#include "ops/conv.hpp"

namespace tilewise::cpu {
namespace {

std::vector<AxisPhase> phases_of(const SpatialAxis& axis, bool is_transposed) {
  const auto& [window, inputs, outputs] = axis;
  if (!is_transposed) {
    AxisPhase phase{0, 1, outputs, window.stride, inputs};
    for (Index tap = 0; tap < window.size; ++tap) phase.taps.push_back({tap, window.input(0, tap)});
    return {phase};
  }
  std::vector<AxisPhase> phases;
  for (Index first = 0; first < std::min(window.stride, inputs); ++first) {
    AxisPhase& phase = phases.emplace_back(first, window.stride,
                                           ceil_div(inputs - first, window.stride), 1, outputs);
    for (Index tap = window.size - 1; tap >= 0; --tap) {
      const Index distance = first - window.input(0, tap);
      if (distance % window.stride == 0) phase.taps.push_back({tap, distance / window.stride});
    }
  }
  return phases;
}

}  // namespace

Interval AxisPhase::inside(Index offset) const {
  const auto first_at = [&](Index input) {
    return ceil_div(std::max<Index>(input - offset, 0), input_step);
  };
  return {first_at(0), first_at(inputs)};
}

Polyphase::Polyphase(const Call& call) {
  const auto& conv = op_of<Conv>(call);
  const auto [x, w, y] = conv.by_role(call.operands[0], call.operands[1], call.results[0]);
  is_transposed = conv.computes == Conv::x;
  const Layout& from = is_transposed ? y : x;
  const Layout& to = is_transposed ? x : y;
  samples = to.box[0].size();
  channels = from.box[1].size();
  filters = to.box[1].size();
  for (int axis = 0; const SpatialAxis& each : local_volume(conv.windows, x.box, y.box)) {
    sizes[axis] = each.window.size;
    phases[axis++] = phases_of(each, is_transposed);
  }
  input = VolumeStrides(from);
  output = VolumeStrides(to);
  input_operand = is_transposed ? 1 : 0;
  other_operand = 1 - input_operand;
}

Index Polyphase::outputs(int axis) const {
  Index total = 0;
  for (const AxisPhase& phase : phases[axis]) total += phase.count;
  return total;
}

}  // namespace tilewise::cpu
