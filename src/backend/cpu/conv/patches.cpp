#include "backend/cpu/conv/algorithms.hpp"
#include "backend/cpu/gemm.hpp"
#include "backend/cpu/kernels.hpp"
#include "backend/cpu/parallel.hpp"
#include "backend/cpu/volume.hpp"
#include "ops/conv.hpp"

namespace tilewise::cpu {
namespace {

/// im2col: the windows of a few output positions become a matrix's rows, in the filter's order.
template <class T> class GemmConv final : public Kernel {
 public:
  GemmConv(const Call& call, int threads)
      : op_(call.op), conv_(op_of<Conv>(call)), threads_(threads) {
    const auto [x, w, y] = conv_.by_role(call.operands[0], call.operands[1], call.results[0]);
    volume_ = local_volume(conv_.windows, x.box, y.box);
    image_strides_ = VolumeStrides(x);
    channels_ = w.box[1].size();
    filters_ = y.box[1].size();
    groups_ = x.box[1].size() / channels_;
    taps_ = entries(window_sizes(conv_.windows));
    positions_ = volume(y.box) / filters_;
    chunk_ = std::clamp<Index>(65536 / (channels_ * taps_), 16, std::max<Index>(positions_, 16));
    result_entries_ = volume(call.results[0].box);
  }

  Index workspace_bytes() const override { return chunk_ * channels_ * taps_ * Index{sizeof(T)}; }

  void run(const Addresses& at) override {
    const auto tensors = conv_.by_role(at.operands[0], at.operands[1], at.results[0]);
    auto* patches = reinterpret_cast<T*>(at.workspace);
    if (conv_.computes != Conv::y) std::fill_n(at.result<T>(), result_entries_, T{0});
    const Index length = channels_ * taps_;
    const Index filters = filters_ / groups_;
    const MatrixStrides by_patch{length, 1};
    const MatrixStrides by_position{filters_, 1};
    for (Index first = 0; first < positions_; first += chunk_) {
      const Index count = std::min(chunk_, positions_ - first);
      for (Index group = 0; group < groups_; ++group) {
        T* x = reinterpret_cast<T*>(tensors[Conv::x]) + group * channels_;
        T* w = reinterpret_cast<T*>(tensors[Conv::w]) + group * filters * length;
        T* y = reinterpret_cast<T*>(tensors[Conv::y]) + first * filters_ + group * filters;
        if (conv_.computes == Conv::x) {
          gemm({count, length, filters, by_position, by_patch, by_patch}, y, w, patches);
          for (Index i = 0; i < count; ++i) {
            for_each_entry(first + i, x, patches + i * length,
                           [](T& image, T& patch) { image += patch; });
          }
          continue;
        }
        parallel_for(threads_for(count * length, threads_), count, [&](Index i) {
          std::fill_n(patches + i * length, length, T{0});
          for_each_entry(first + i, x, patches + i * length,
                         [](T& image, T& patch) { patch = image; });
        });
        if (conv_.computes == Conv::y) {
          gemm({count, filters, length, by_patch, by_patch.transposed(), by_position}, patches, w,
               y);
        } else {
          gemm({filters, length, count, by_position.transposed(), by_patch, by_patch, true}, y,
               patches, w);
        }
      }
    }
  }

 private:
  /// Visits each entry of one position's patch with the matching image entry, skipping padding.
  template <class Visit>
  void for_each_entry(Index position, T* image, T* patch, Visit visit) const {
    std::array<Index, max_spatial_axes> output{};
    for (int axis = max_spatial_axes - 1; axis >= 0; --axis) {
      output[axis] = position % volume_[axis].outputs;
      position /= volume_[axis].outputs;
    }
    const auto each_tap = [&](int axis, const auto& body) {
      const auto& [window, inputs, outputs] = volume_[axis];
      for (Index tap = 0; tap < window.size; ++tap) {
        const Index input = window.input(output[axis], tap);
        if (0 <= input && input < inputs) body(tap, input);
      }
    };
    each_tap(0, [&](Index i, Index d) {
      each_tap(1, [&](Index j, Index h) {
        each_tap(2, [&](Index k, Index w) {
          T* entry = image + image_strides_.at(position, d, h, w);
          T* tap = patch + (i * volume_[1].window.size + j) * volume_[2].window.size + k;
          for (Index c = 0; c < channels_; ++c) visit(entry[c], tap[c * taps_]);
        });
      });
    });
  }

  std::shared_ptr<const Op> op_;
  const Conv& conv_;
  int threads_;
  Volume volume_;
  VolumeStrides image_strides_;
  /// Channels per group.
  Index channels_;
  Index filters_;
  Index groups_;
  Index taps_;
  Index positions_;
  Index chunk_;
  Index result_entries_;
};

}  // namespace

std::unique_ptr<Kernel> make_conv_by_gemm(const Call& call, int threads) {
  return make_typed<GemmConv>(call, threads);
}

}  // namespace tilewise::cpu
