#include "backend/cpu/bfloat16.hpp"

#include <oneapi/dnnl/dnnl.hpp>

#include "backend/cpu/volume.hpp"
#include "backend/matrices.hpp"
#include "ops/conv.hpp"

namespace tilewise::cpu {
namespace {

using Descriptor = dnnl::memory::desc;

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

dnnl::memory::data_type type_of(const Layout& tensor) {
  return tensor.dtype == DType::bf16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32;
}

dnnl::memory unbound(const Descriptor& layout) { return {layout, engine(), DNNL_MEMORY_NONE}; }

dnnl::primitive_attr attributes() {
  dnnl::primitive_attr all;
  all.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return all;
}

/// One of a call's tensors as an argument of a primitive.
struct Argument {
  int name;
  Descriptor stored;
  /// If it differs, the tensor is reordered through the workspace.
  Descriptor used;
};

class OneDnnKernel final : public Kernel {
 public:
  /// `arguments` are the operands and then the result.
  OneDnnKernel(const dnnl::primitive_desc& chosen, const std::array<Argument, 3>& arguments) {
    Launch product{dnnl::primitive(chosen),
                   {{DNNL_ARG_SCRATCHPAD, in_workspace(chosen.scratchpad_desc()).get()}}};
    std::optional<Launch> last;
    for (const auto& [name, stored, used] : arguments) {
      const dnnl::memory tensor = tensors_.emplace_back(unbound(stored));
      const dnnl::memory own = used == stored ? tensor : in_workspace(used);
      product.arguments.push_back({name, own.get()});
      if (used == stored) continue;
      const bool is_result = tensors_.size() == arguments.size();
      const dnnl::memory& from = is_result ? own : tensor;
      const dnnl::memory& to = is_result ? tensor : own;
      (is_result ? last.emplace() : launches_.emplace_back()) =
          Launch{dnnl::reorder(from, to), {{DNNL_ARG_FROM, from.get()}, {DNNL_ARG_TO, to.get()}}};
    }
    launches_.push_back(product);
    if (last) launches_.push_back(*last);
  }

  Index workspace_bytes() const override { return workspace_bytes_; }

  void run(const Addresses& at) override {
    for (int i = 0; std::byte* data : {at.operands[0], at.operands[1], at.results[0]})
      tensors_[i++].set_data_handle(data);
    for (const auto& [memory, offset] : temporaries_) memory.set_data_handle(at.workspace + offset);
    for (const auto& [primitive, arguments] : launches_) {
      dnnl::error::wrap_c_api(dnnl_primitive_execute(primitive.get(), stream_.get(),
                                                     count_of(arguments), arguments.data()),
                              "oneDNN could not run a product");
    }
  }

 private:
  struct Launch {
    dnnl::primitive primitive;
    std::vector<dnnl_exec_arg_t> arguments;
  };

  dnnl::memory in_workspace(const Descriptor& layout) {
    temporaries_.emplace_back(unbound(layout), workspace_bytes_);
    workspace_bytes_ += round_up(static_cast<Index>(layout.get_size()), memory_alignment);
    return temporaries_.back().first;
  }

  dnnl::stream stream_{engine()};
  std::vector<dnnl::memory> tensors_;
  /// With their offsets in the workspace.
  std::vector<std::pair<dnnl::memory, Index>> temporaries_;
  std::vector<Launch> launches_;
  Index workspace_bytes_ = 0;
};

bool is_tuned(const dnnl::primitive_desc& chosen) {
  if (!chosen) return false;
  const std::string_view name = chosen.impl_info_str();
  return name.starts_with("brg") || name.starts_with("jit");
}

dnnl::primitive_desc describe(const Conv& conv, std::span<const SpatialAxis> axes,
                              const Descriptor& x, const Descriptor& w, const Descriptor& y) {
  dnnl::memory::dims stride;
  dnnl::memory::dims gaps;
  dnnl::memory::dims low;
  dnnl::memory::dims high;
  for (const SpatialAxis& axis : axes) {
    // oneDNN expects no window to lie wholly in the padding.
    if (axis.inputs == 0 || axis.outputs == 0 || axis.window.pad < 0 ||
        std::max(axis.window.pad, axis.high_pad()) >= axis.window.span())
      return {};
    stride.push_back(axis.window.stride);
    gaps.push_back(axis.window.dilation - 1);
    low.push_back(axis.window.pad);
    high.push_back(axis.high_pad());
  }
  constexpr auto direct = dnnl::algorithm::convolution_direct;
  const auto narrow = [](const Descriptor& tensor) {
    return Descriptor(tensor.get_dims(), dnnl::memory::data_type::bf16,
                      dnnl::memory::format_tag::any);
  };
  const bool is_forward = conv.computes == Conv::y;
  dnnl::convolution_forward::primitive_desc forward(
      engine(), dnnl::prop_kind::forward_training, direct, is_forward ? x : narrow(x), narrow(w),
      is_forward ? y : narrow(y), stride, gaps, low, high, attributes(), true);
  if (is_forward || !forward) return forward;
  if (conv.computes == Conv::x) {
    return dnnl::convolution_backward_data::primitive_desc(engine(), direct, x, w, y, stride, gaps,
                                                           low, high, forward, attributes(), true);
  }
  return dnnl::convolution_backward_weights::primitive_desc(engine(), direct, x, w, y, stride, gaps,
                                                            low, high, forward, attributes(), true);
}

}  // namespace

Bfloat16 bfloat16_instructions(const Call& call) {
  const auto has = [](dnnl::cpu_isa wanted) {
    const auto bits = static_cast<unsigned>(wanted);
    return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & bits) == bits;
  };
  if (std::ranges::count(call.operands, DType::bf16, &Layout::dtype) < 2) return Bfloat16::none;
  if (has(dnnl::cpu_isa::avx512_core_amx)) return Bfloat16::tiles;
  return has(dnnl::cpu_isa::avx512_core_bf16) ? Bfloat16::vectors : Bfloat16::none;
}

std::unique_ptr<Kernel> make_bfloat16_contract(const Call& call) {
  using namespace matrices;
  const Products products = as_products(call);
  if (products.batches.size() + 2 > DNNL_MAX_NDIMS) return nullptr;
  // oneDNN's result is row-major, so a column-major one is the product of the transposes.
  const bool is_swapped =
      products.sizes[columns].extent > 1 && products.sizes[columns].strides[c] != 1;
  const auto argument = [&](int tensor, int name) {
    Shape shape;
    Strides strides;
    Nest loops = products.batches;
    for (const int side : {0, 1})
      loops.push_back(products.sizes[sides[tensor][is_swapped ? 1 - side : side]]);
    for (const Loop& loop : loops) {
      shape.push_back(loop.strides[tensor] == 0 ? 1 : loop.extent);
      strides.push_back(std::max<Index>(loop.strides[tensor], 1));
    }
    const Descriptor layout(shape, type_of(call.layout(tensor)), strides, true);
    return Argument{name, layout, layout};
  };
  const std::array arguments = {argument(a, is_swapped ? DNNL_ARG_WEIGHTS : DNNL_ARG_SRC),
                                argument(b, is_swapped ? DNNL_ARG_SRC : DNNL_ARG_WEIGHTS),
                                argument(c, DNNL_ARG_DST)};
  if (!std::ranges::all_of(arguments, [](const Argument& one) { return bool(one.stored); }))
    return nullptr;
  const dnnl::matmul::primitive_desc chosen(engine(), arguments[is_swapped ? b : a].stored,
                                            arguments[is_swapped ? a : b].stored,
                                            arguments[c].stored, attributes(), true);
  return is_tuned(chosen) ? std::make_unique<OneDnnKernel>(chosen, arguments) : nullptr;
}

std::unique_ptr<Kernel> make_bfloat16_conv(const Call& call) {
  using Tag = dnnl::memory::format_tag;
  const auto& conv = op_of<Conv>(call);
  const auto [x, w, y] = conv.by_role(call.operands[0], call.operands[1], call.results[0]);
  if (volume(x.box) == 0 || volume(y.box) == 0) return nullptr;
  const auto image = [&](const Layout& tensor, int name) {
    constexpr std::array tags = {Tag::nwc, Tag::nhwc, Tag::ndhwc};
    const Descriptor dense(tensor.shape(), type_of(tensor), tags[conv.windows.size() - 1]);
    const bool has_gaps = !tensor.is_dense(channels_last_order(tensor.rank()));
    return Argument{name,
                    has_gaps ? Descriptor(tensor.shape(), type_of(tensor), tensor.strides) : dense,
                    dense};
  };
  Shape filter = w.shape();
  if (const Index groups = x.box[1].size() / filter[1]; groups > 1) {
    filter[0] /= groups;
    filter.insert(filter.begin(), groups);
  }
  const bool writes_filter = conv.computes == Conv::w;
  std::array arguments = {image(x, conv.computes == Conv::x ? DNNL_ARG_DIFF_SRC : DNNL_ARG_SRC),
                          Argument{writes_filter ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS,
                                   {filter, type_of(w), row_major_strides(filter)},
                                   {filter, type_of(w), Tag::any}},
                          image(y, conv.computes == Conv::y ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST)};
  const Volume axes = local_volume(conv.windows, x.box, y.box);
  const dnnl::primitive_desc chosen =
      describe(conv, std::span(axes).last(conv.windows.size()), arguments[Conv::x].used,
               arguments[Conv::w].used, arguments[Conv::y].used);
  if (!is_tuned(chosen)) return nullptr;
  arguments[Conv::w].used = writes_filter ? chosen.diff_weights_desc(0) : chosen.weights_desc(0);
  std::rotate(arguments.begin() + conv.computes, arguments.begin() + conv.computes + 1,
              arguments.end());
  return std::make_unique<OneDnnKernel>(chosen, arguments);
}

}  // namespace tilewise::cpu
