#pragma once

#include "backend/cpu/conv/winograd_plan.hpp"

namespace tilewise::cpu {

// The algorithms that `make_conv` chooses from. All but the last support only float.

/// For contiguous tensors, where no window lies wholly in the padding.
std::unique_ptr<Kernel> make_onednn_conv(const Call& call, int threads);
/// Has the limits of `make_onednn_conv`, and supports neither groups nor dilation along the width.
std::unique_ptr<Kernel> make_filter_gradient(const Call& call, int threads);
/// For the output of a layer with few channels or filters, without dilation.
std::unique_ptr<Kernel> make_direct_conv(const Correlation& correlation, int threads);
std::unique_ptr<Kernel> make_winograd(const Correlation& correlation, const WinogradPlan& plan,
                                      bool computes_filter, int threads);
/// Any type and geometry, as matrix products.
std::unique_ptr<Kernel> make_conv_by_gemm(const Call& call, int threads);

}  // namespace tilewise::cpu
