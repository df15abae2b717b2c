#pragma once

#include "backend/cpu/conv/winograd_plan.hpp"

namespace tilewise::cpu {

// What `make_conv` chooses from. All but the last are for float.

/// For dense tensors, where every window meets data.
std::unique_ptr<Kernel> make_onednn_conv(const Call& call, int threads);
/// The same, without groups or dilation along the width.
std::unique_ptr<Kernel> make_filter_gradient(const Call& call, int threads);
/// For the output of a layer with few channels or filters, without dilation.
std::unique_ptr<Kernel> make_direct_conv(const Correlation& correlation, int threads);
std::unique_ptr<Kernel> make_winograd(const Correlation& correlation, const WinogradPlan& plan,
                                      bool computes_filter, int threads);
/// Any type and geometry, as matrix products.
std::unique_ptr<Kernel> make_conv_by_gemm(const Call& call, int threads);

}  // namespace tilewise::cpu
