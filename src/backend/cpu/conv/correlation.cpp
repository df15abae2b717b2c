#include "backend/cpu/conv/correlation.hpp"

#include "backend/cpu/kernels.hpp"
#include "ops/conv.hpp"

namespace tilewise::cpu {

Correlation::Correlation(const Call& call) {
  const auto& conv = op_of<Conv>(call);
  const auto [x, w, y] = conv.by_role(call.operands[0], call.operands[1], call.results[0]);
  is_mirrored = conv.computes == Conv::x;
  const Layout& from = is_mirrored ? y : x;
  const Layout& to = is_mirrored ? x : y;
  Windows windows = conv.windows;
  if (is_mirrored) std::ranges::transform(windows, windows.begin(), &Window::mirrored);
  samples = to.box[0].size();
  volume = local_volume(windows, from.box, to.box);
  channels = from.box[1].size();
  filters = to.box[1].size();
  input = VolumeStrides(from);
  output = VolumeStrides(to);
  channel_stride = is_mirrored ? filters * taps() : taps();
  filter_stride = is_mirrored ? taps() : channels * taps();
  input_operand = is_mirrored ? 1 : 0;
  other_operand = 1 - input_operand;
}

}  // namespace tilewise::cpu
