#include "backend/cpu/conv/choice.hpp"

#include "backend/cpu/conv/algorithms.hpp"
#include "base/error.hpp"
#include "ops/conv.hpp"

namespace tilewise::cpu {
namespace {

/// Direct sums are more accurate and keep exact zeros, so Winograd must save this fraction of time.
constexpr double least_saving = 0.25;
/// oneDNN's kernels need at least this many channels and filters to be efficient.
constexpr Index thin = 16;

enum class Algorithm : std::uint8_t { winograd, direct, dense };

using DenseMaker = std::unique_ptr<Kernel> (*)(const Call&, int threads);

/// The call for the unsharded node.
Call whole_call(const Op& op, const NodeTypes& types) {
  const auto whole = [](const Type& type) {
    return Layout::dense(type.dtype, whole_box(type.shape), row_major_order(count_of(type.shape)));
  };
  // A non-owning pointer.
  return {{std::shared_ptr<const Op>(), &op},
          types,
          {whole(types.operands[0]), whole(types.operands[1])},
          {whole(types.results[0])}};
}

Algorithm algorithm_of(const Op& op, const NodeTypes& types, Convolutions allowed) {
  const auto& conv = dynamic_cast<const Conv&>(op);
  const bool is_strided =
      std::ranges::any_of(conv.windows, [](const Window& window) { return window.stride > 1; });
  if (types.results[0].dtype != DType::f32 || conv.groups > 1 ||
      (conv.computes == Conv::x && is_strided)) {
    return Algorithm::dense;
  }
  const Correlation whole(whole_call(op, types));
  if (allowed != Convolutions::exact) {
    const auto plan = plan_winograd(whole, conv.computes == Conv::w);
    const double direct = whole.operations() / static_cast<double>(whole.filters) *
                          static_cast<double>(round_up(whole.filters, 8));
    if (plan && (allowed == Convolutions::winograd || plan->work < (1 - least_saving) * direct)) {
      return Algorithm::winograd;
    }
  }
  const bool is_thin =
      whole.channels < thin || (whole.filters < thin && whole.channels <= 2 * thin);
  // If windows skip inputs, a band would copy many entries that are never read.
  const bool is_close = std::ranges::all_of(conv.windows, [](const Window& window) {
    return window.dilation == 1 && window.stride <= window.size;
  });
  return is_thin && is_close && conv.computes != Conv::w ? Algorithm::direct : Algorithm::dense;
}

WinogradPlan winograd_plan(const Call& call) {
  const auto plan = plan_winograd(Correlation(call), op_of<Conv>(call).computes == Conv::w);
  if (!plan) internal_error("a tile has no Winograd rule");
  return *plan;
}

DenseMaker dense_maker(const Call& call) {
  const auto& conv = op_of<Conv>(call);
  const auto [x, w, y] = conv.by_role(call.operands[0], call.operands[1], call.results[0]);
  // oneDNN has no double convolution on CPUs, and expects no window to lie wholly in the padding.
  const bool is_ordinary =
      std::ranges::all_of(local_volume(conv.windows, x.box, y.box), [](const SpatialAxis& axis) {
        return axis.inputs > 0 && axis.window.pad >= 0 &&
               std::max(axis.window.pad, axis.high_pad()) < axis.window.span();
      });
  if (x.dtype != DType::f32 || !is_ordinary) return make_conv_by_gemm;
  const bool has_strips =
      conv.computes == Conv::w && conv.groups == 1 && conv.windows.back().dilation == 1;
  return has_strips ? make_filter_gradient : make_onednn_conv;
}

}  // namespace

Formats conv_formats(const FormatQuery& query, Convolutions allowed) {
  const int rank = count_of(query.types.result());
  const int filter = dynamic_cast<const Conv&>(query.op).by_role(0, 1, 2)[Conv::w];
  std::vector orders(3, channels_last_order(rank));
  orders[filter] = row_major_order(rank);
  const bool takes_gaps = algorithm_of(query.op, query.types, allowed) != Algorithm::dense;
  return {{orders[0], orders[1]}, {orders[2]}, takes_gaps ? Axes{filter} : Axes{0, 1, 2}};
}

std::unique_ptr<Kernel> make_conv(const Call& call, int threads, Convolutions allowed) {
  const Algorithm algorithm = algorithm_of(*call.op, call.types, allowed);
  if (algorithm == Algorithm::dense) return dense_maker(call)(call, threads);
  if (algorithm == Algorithm::direct) return make_direct_conv(Correlation(call), threads);
  return make_winograd(Correlation(call), winograd_plan(call),
                       op_of<Conv>(call).computes == Conv::w, threads);
}

bool can_link_conv(const Call& slab, Convolutions allowed) {
  const Formats formats = conv_formats({*slab.op, slab.types, {}, {}}, allowed);
  const std::vector<AxisOrder> orders = joined(formats.operands, formats.results);
  const auto is_dense = [&](int tensor) { return slab.layout(tensor).is_dense(orders[tensor]); };
  // oneDNN runs its own threads, so it cannot run inside a chain.
  return std::ranges::all_of(formats.dense, is_dense) &&
         (algorithm_of(*slab.op, slab.types, allowed) != Algorithm::dense ||
          dense_maker(slab) == make_filter_gradient);
}

double conv_work(const Call& call, Convolutions allowed) {
  return algorithm_of(*call.op, call.types, allowed) == Algorithm::winograd
             ? winograd_plan(call).work
             : textbook_work(call);
}

}  // namespace tilewise::cpu
