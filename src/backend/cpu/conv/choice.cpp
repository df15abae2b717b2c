#include "backend/cpu/conv/choice.hpp"

#include "backend/cpu/bfloat16.hpp"
#include "backend/cpu/conv/algorithms.hpp"
#include "backend/cpu/kernels.hpp"
#include "base/error.hpp"
#include "ops/conv.hpp"

namespace tilewise::cpu {
namespace {

/// Direct sums are more accurate and keep exact zeros, so Winograd must save this fraction of time.
constexpr double least_saving = 0.25;
/// Gathering windows tap by tap needs at least this many channels and filters to be efficient.
constexpr Index thin = 16;
/// A filter of up to this many entries needs no blocking to stay in the L2 cache.
constexpr Index small_filter = 64 << 10;

enum class Algorithm : std::uint8_t { winograd, direct, implicit_gemm, im2col, depthwise, grouped };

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
  using enum Algorithm;
  const auto& conv = dynamic_cast<const Conv&>(op);
  const auto [x, w, y] = conv.by_role(types.operand(0), types.operand(1), types.result());
  if (types.results[0].dtype != DType::f32) return im2col;
  if (conv.groups > 1) return w[0] == conv.groups && w[1] == 1 ? depthwise : grouped;
  const auto all_windows = [&](auto holds) { return std::ranges::all_of(conv.windows, holds); };
  if (all_windows([](const Window& window) { return window == Window{}; })) return implicit_gemm;
  const Algorithm by_products = entries(y) <= y[1] * y[1] ? im2col : implicit_gemm;
  if (conv.computes == Conv::x &&
      !all_windows([](const Window& window) { return window.stride == 1; }))
    return by_products;
  const Correlation whole(whole_call(op, types));
  if (allowed != Convolutions::exact) {
    const auto plan = plan_winograd(whole, conv.computes == Conv::w);
    const double plain = whole.operations() / static_cast<double>(whole.filters) *
                         static_cast<double>(round_up(whole.filters, 8));
    if (plan && (allowed == Convolutions::winograd || plan->work < (1 - least_saving) * plain))
      return winograd;
  }
  const bool is_thin =
      whole.channels < thin || (whole.filters < thin && whole.channels <= 2 * thin);
  // If windows skip inputs, a band would copy many entries that are never read.
  const bool is_close = all_windows(
      [](const Window& window) { return window.dilation == 1 && window.stride <= window.size; });
  const bool is_small = entries(w) <= small_filter && by_products == implicit_gemm;
  return (is_thin || is_small) && is_close && conv.computes != Conv::w ? direct : by_products;
}

WinogradPlan winograd_plan(const Call& call) {
  const auto plan = plan_winograd(Correlation(call), op_of<Conv>(call).computes == Conv::w);
  if (!plan) internal_error("a tile has no Winograd rule");
  return *plan;
}

}  // namespace

Formats conv_formats(const FormatQuery& query, Convolutions allowed) {
  const int rank = count_of(query.types.result());
  const auto [x, w, y] = dynamic_cast<const Conv&>(query.op).by_role(0, 1, 2);
  std::vector orders(3, channels_last_order(rank));
  orders[w] = row_major_order(rank);
  const Algorithm algorithm = algorithm_of(query.op, query.types, allowed);
  const bool has_matrix = algorithm == Algorithm::im2col || algorithm == Algorithm::grouped;
  return {{orders[0], orders[1]}, {orders[2]}, has_matrix ? Axes{w, y} : Axes{w}};
}

std::unique_ptr<Kernel> make_conv(const Call& call, int threads, Convolutions allowed) {
  const bool computes_filter = op_of<Conv>(call).computes == Conv::w;
  if (const std::optional<Call> product = as_matrix_product(call))
    return make_contract(*product, threads);
  switch (algorithm_of(*call.op, call.types, allowed)) {
    case Algorithm::winograd:
      return make_winograd(Correlation(call), winograd_plan(call), computes_filter, threads);
    case Algorithm::direct: return make_direct_conv(Correlation(call), threads);
    case Algorithm::implicit_gemm:
      return (computes_filter ? make_filter_gradient : make_implicit_gemm)(call, threads);
    case Algorithm::depthwise: return make_depthwise(call, threads);
    case Algorithm::grouped:
      return make_grouped(call, threads, [&](const Call& part, int some) {
        return make_conv(part, some, allowed);
      });
    default: return make_im2col(call, threads);
  }
}

std::unique_ptr<Kernel> make_conv_in_bfloat16(const Call& call, Convolutions allowed) {
  if (const std::optional<Call> product = as_matrix_product(call))
    return make_bfloat16_contract(*product);
  // Dot products of pairs halve the work, which is less than Winograd's algorithm saves.
  const Algorithm algorithm = algorithm_of(*call.op, call.types, allowed);
  const bool is_quicker =
      algorithm == Algorithm::winograd
          ? bfloat16_instructions(call) == Bfloat16::tiles
          : algorithm == Algorithm::implicit_gemm || algorithm == Algorithm::im2col;
  return is_quicker ? make_bfloat16_conv(call) : nullptr;
}

bool can_link_conv(const Call& slab, Convolutions allowed) {
  const Formats formats = conv_formats({*slab.op, slab.types, {}, {}}, allowed);
  const std::vector<AxisOrder> orders = joined(formats.operands, formats.results);
  const auto is_dense = [&](int tensor) { return slab.layout(tensor).is_dense(orders[tensor]); };
  // OpenBLAS, which multiplies doubles, has threads of its own.
  return std::ranges::all_of(formats.dense, is_dense) && slab.results[0].dtype != DType::f64;
}

double conv_work(const Call& call, Convolutions allowed) {
  const Algorithm algorithm = algorithm_of(*call.op, call.types, allowed);
  if (algorithm == Algorithm::grouped) {
    const Index merged = merged_groups(call);
    return static_cast<double>(ceil_div(call.loops[1].size(), merged)) *
           conv_work(ungrouped(call, merged), allowed);
  }
  return algorithm == Algorithm::winograd ? winograd_plan(call).work : textbook_work(call);
}

}  // namespace tilewise::cpu
