#include "ops/conv.hpp"

#include "backend/cpu/kernels.hpp"
#include "backend/cpu/volume.hpp"

namespace tilewise::cpu {

std::unique_ptr<Kernel> make_conv(const Call& call, int threads) {
  const auto& conv = op_of<Conv>(call);
  const auto [x, w, y] = conv.by_role(call.operands[0], call.operands[1], call.results[0]);
  // oneDNN has no double convolution on CPUs, and its kernels expect every window to meet data.
  const bool is_ordinary =
      std::ranges::all_of(local_volume(conv.windows, x.box, y.box), [](const SpatialAxis& axis) {
        return axis.inputs > 0 && std::max(axis.window.pad, axis.high_pad()) < axis.window.span();
      });
  if (x.dtype != DType::f32 || !is_ordinary) return make_conv_by_gemm(call, threads);
  if (conv.computes == Conv::w && conv.groups == 1 && conv.windows.back().dilation == 1) {
    return make_filter_gradient(call, threads);
  }
  return make_onednn_conv(call);
}

}  // namespace tilewise::cpu
