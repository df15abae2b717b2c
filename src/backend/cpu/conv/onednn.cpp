#include <oneapi/dnnl/dnnl.hpp>

#include "backend/cpu/conv/algorithms.hpp"
#include "backend/cpu/kernels.hpp"
#include "backend/cpu/volume.hpp"
#include "ops/conv.hpp"

namespace tilewise::cpu {
namespace {

using Descriptor = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;
constexpr auto f32 = dnnl::memory::data_type::f32;

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

Descriptor channels_last(const Layout& tensor) {
  constexpr std::array tags = {Tag::nwc, Tag::nhwc, Tag::ndhwc};
  return {tensor.shape(), f32, tags[tensor.rank() - first_spatial_axis - 1]};
}

/// A primitive for one of the three passes. oneDNN chooses the filter's layout.
dnnl::primitive_desc describe(const Conv& conv, const Volume& volume, const Descriptor& x,
                              const Descriptor& w, const Descriptor& y) {
  dnnl::memory::dims stride;
  dnnl::memory::dims gaps;
  dnnl::memory::dims low;
  dnnl::memory::dims high;
  for (const SpatialAxis& axis : std::span(volume).last(conv.windows.size())) {
    stride.push_back(axis.window.stride);
    gaps.push_back(axis.window.dilation - 1);
    low.push_back(axis.window.pad);
    high.push_back(axis.high_pad());
  }
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  constexpr auto direct = dnnl::algorithm::convolution_direct;
  dnnl::convolution_forward::primitive_desc forward(engine(), dnnl::prop_kind::forward_training,
                                                    direct, x, w, y, stride, gaps, low, high,
                                                    attributes);
  if (conv.computes == Conv::y) return forward;
  if (conv.computes == Conv::x) {
    return dnnl::convolution_backward_data::primitive_desc(engine(), direct, x, w, y, stride, gaps,
                                                           low, high, forward, attributes);
  }
  return dnnl::convolution_backward_weights::primitive_desc(engine(), direct, x, w, y, stride, gaps,
                                                            low, high, forward, attributes);
}

/// oneDNN's direct convolution. The filter is reordered through the workspace, in oneDNN's layout.
class OneDnnConv final : public Kernel {
 public:
  explicit OneDnnConv(const Call& call) : op_(call.op), conv_(op_of<Conv>(call)) {
    const auto [x, w, y] = conv_.by_role(call.operands[0], call.operands[1], call.results[0]);
    Shape filter = w.shape();
    if (const Index groups = x.box[1].size() / filter[1]; groups > 1) {
      filter[0] /= groups;
      filter.insert(filter.begin(), groups);
    }
    const dnnl::primitive_desc chosen =
        describe(conv_, local_volume(conv_.windows, x.box, y.box), channels_last(x),
                 {filter, f32, Tag::any}, channels_last(y));
    const bool writes_filter = conv_.computes == Conv::w;
    const auto unbound = [](const Descriptor& layout) {
      return dnnl::memory(layout, engine(), DNNL_MEMORY_NONE);
    };
    tensors_ = {unbound(channels_last(x)), unbound({filter, f32, row_major_strides(filter)}),
                unbound(channels_last(y))};
    packed_ = unbound(writes_filter ? chosen.diff_weights_desc(0) : chosen.weights_desc(0));
    scratch_ = unbound(chosen.scratchpad_desc());
    convolution_ = dnnl::primitive(chosen);
    arguments_ = {
        {conv_.computes == Conv::x ? DNNL_ARG_DIFF_SRC : DNNL_ARG_SRC, tensors_[Conv::x].get()},
        {writes_filter ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS, packed_.get()},
        {conv_.computes == Conv::y ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST, tensors_[Conv::y].get()},
        {DNNL_ARG_SCRATCHPAD, scratch_.get()}};
    const dnnl::memory& from = writes_filter ? packed_ : tensors_[Conv::w];
    const dnnl::memory& to = writes_filter ? tensors_[Conv::w] : packed_;
    reorder_ = dnnl::reorder(from, to);
    reorder_arguments_ = {{DNNL_ARG_FROM, from.get()}, {DNNL_ARG_TO, to.get()}};
  }

  Index workspace_bytes() const override { return bytes_of(packed_) + bytes_of(scratch_); }

  void run(const Addresses& at) override {
    const auto addresses = conv_.by_role(at.operands[0], at.operands[1], at.results[0]);
    for (int i = 0; i < count_of(tensors_); ++i) tensors_[i].set_data_handle(addresses[i]);
    packed_.set_data_handle(at.workspace);
    scratch_.set_data_handle(at.workspace + bytes_of(packed_));
    if (conv_.computes != Conv::w) execute(reorder_, reorder_arguments_);
    execute(convolution_, arguments_);
    if (conv_.computes == Conv::w) execute(reorder_, reorder_arguments_);
  }

 private:
  static Index bytes_of(const dnnl::memory& memory) {
    return round_up(static_cast<Index>(memory.get_desc().get_size()), memory_alignment);
  }

  void execute(const dnnl::primitive& primitive, const std::vector<dnnl_exec_arg_t>& arguments) {
    dnnl::error::wrap_c_api(dnnl_primitive_execute(primitive.get(), stream_.get(),
                                                   count_of(arguments), arguments.data()),
                            "oneDNN could not run a convolution");
  }

  std::shared_ptr<const Op> op_;
  const Conv& conv_;
  dnnl::stream stream_{engine()};
  /// Indexed by `Conv::Role`.
  std::array<dnnl::memory, 3> tensors_;
  dnnl::memory packed_;
  dnnl::memory scratch_;
  dnnl::primitive convolution_;
  dnnl::primitive reorder_;
  std::vector<dnnl_exec_arg_t> arguments_;
  std::vector<dnnl_exec_arg_t> reorder_arguments_;
};

}  // namespace

std::unique_ptr<Kernel> make_onednn_conv(const Call& call, int /*threads*/) {
  return std::make_unique<OneDnnConv>(call);
}

}  // namespace tilewise::cpu
