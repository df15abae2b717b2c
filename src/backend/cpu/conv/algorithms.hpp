#pragma once

#include <functional>

#include "backend/cpu/conv/winograd_plan.hpp"

namespace tilewise::cpu {

// The algorithms that `make_conv` chooses from. All but im2col support only float, and take images
// with gaps.

/// For the output or the image's gradient, without groups.
std::unique_ptr<Kernel> make_implicit_gemm(const Call& call, int threads);
/// Without groups.
std::unique_ptr<Kernel> make_filter_gradient(const Call& call, int threads);
/// For the output of a layer with few channels or a small filter, without dilation.
std::unique_ptr<Kernel> make_direct_conv(const Correlation& correlation, int threads);
std::unique_ptr<Kernel> make_winograd(const Correlation& correlation, const WinogradPlan& plan,
                                      bool computes_filter, int threads);
/// For one channel and one filter in each group.
std::unique_ptr<Kernel> make_depthwise(const Call& call, int threads);
/// Any type and geometry. The positions of `y` must be evenly spaced. It reads or writes the filter
/// in place, and so also suits a filter that is larger than the windows of all positions.
std::unique_ptr<Kernel> make_im2col(const Call& call, int threads);

/// The contraction that equals a convolution of one tap, if its positions are evenly spaced.
std::optional<Call> as_matrix_product(const Call& call);

using ConvMaker = std::function<std::unique_ptr<Kernel>(const Call&, int threads)>;

/// How many groups it takes to fill vectors.
Index merged_groups(const Call& call);
/// The call for the first few groups, as one group.
Call ungrouped(Call call, Index groups);
/// Runs the kernels that `make` gives for such calls.
std::unique_ptr<Kernel> make_grouped(const Call& call, int threads, const ConvMaker& make);

}  // namespace tilewise::cpu
