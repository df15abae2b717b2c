#include "backend/cpu/conv/algorithms.hpp"
#include "backend/cpu/copy.hpp"
#include "backend/cpu/gemm.hpp"
#include "backend/cpu/kernels.hpp"
#include "backend/cpu/parallel.hpp"
#include "backend/cpu/pitch.hpp"
#include "backend/cpu/simd/blocks.hpp"
#include "backend/cpu/volume.hpp"
#include "ops/conv.hpp"

namespace tilewise::cpu {
namespace {

/// The windows of some output positions become a matrix's rows, in the filter's order.
template <class T> class Im2col final : public Kernel {
 public:
  Im2col(const Call& call, int threads)
      : op_(call.op), conv_(op_of<Conv>(call)), threads_(threads) {
    const auto [x, w, y] = conv_.by_role(call.operands[0], call.operands[1], call.results[0]);
    volume_ = local_volume(conv_.windows, x.box, y.box);
    image_strides_ = VolumeStrides(x);
    channels_ = w.box[1].size();
    groups_ = x.box[1].size() / channels_;
    filters_ = y.box[1].size() / groups_;
    taps_ = entries(window_sizes(conv_.windows));
    positions_ = volume(y.box) / y.box[1].size();
    Shape positions = y.shape();
    positions[1] = 1;
    position_stride_ =
        positions_ > 1 ? y.strides[significant(y.order(), positions).back()] : groups_ * filters_;
    chunk_ = std::min(std::max({65536 / length(), filters_, Index{16}}), positions_);
    if (conv_.computes == Conv::x) clear_ = make_clearing(x, threads);
  }

  Index workspace_bytes() const override {
    return (chunk_ * pitch() + threads_ * pitch()) * Index{sizeof(T)};
  }
  double busy_threads() const override {
    const Index rows = conv_.computes == Conv::w ? filters_ : chunk_;
    const Index columns = conv_.computes == Conv::y ? filters_ : length();
    return busy_with_gemm(
        {rows, columns, chunk_ * filters_ * length() / std::max<Index>(rows * columns, 1)},
        threads_);
  }

  void run(const Addresses& at) override {
    const auto tensors = conv_.by_role(at.operands[0], at.operands[1], at.results[0]);
    auto* patches = reinterpret_cast<T*>(at.workspace);
    const T zero = 0;
    if (clear_) (*clear_)(&zero, at.result<T>());
    const MatrixStrides by_patch{pitch(), 1};
    const MatrixStrides by_filter{length(), 1};
    const MatrixStrides by_position{position_stride_, 1};
    for (Index first = 0; first < positions_; first += chunk_) {
      const Interval positions = {first, std::min(first + chunk_, positions_)};
      const Index count = positions.size();
      for (Index group = 0; group < groups_; ++group) {
        T* x = reinterpret_cast<T*>(tensors[Conv::x]) + group * channels_;
        T* w = reinterpret_cast<T*>(tensors[Conv::w]) + group * filters_ * length();
        T* y = reinterpret_cast<T*>(tensors[Conv::y]) + first * position_stride_ + group * filters_;
        if (conv_.computes == Conv::x) {
          gemm({count, length(), filters_, by_position, by_filter, by_patch}, y, w, patches);
          add_patches(positions, patches, x);
          continue;
        }
        copy_patches(positions, x, patches);
        if (conv_.computes == Conv::y) {
          gemm({count, filters_, length(), by_patch, by_filter.transposed(), by_position}, patches,
               w, y);
        } else {
          gemm(
              {filters_, length(), count, by_position.transposed(), by_patch, by_filter, first > 0},
              y, patches, w);
        }
      }
    }
  }

 private:
  static StridedCopy<T, T> make_clearing(const Layout& image, int threads) {
    return {
        {image.dtype, whole_box(Shape(image.rank(), 1)), Strides(image.rank(), 1)}, image, threads};
  }

  Index length() const { return channels_ * taps_; }
  Index pitch() const { return odd_pitch(length()); }
  /// Room for one window with its channels last.
  T* window_of(T* patches, int thread) const { return patches + (chunk_ + thread) * pitch(); }

  void copy_patches(Interval positions, const T* image, T* patches) const {
    parallel_for(threads_for(positions.size() * length(), threads_), positions.size(),
                 [&](Index i, int thread) {
                   T* window = window_of(patches, thread);
                   std::fill_n(window, length(), T{0});
                   for_each_tap(positions.begin + i, [&](Index tap, Index offset) {
                     std::copy_n(image + offset, channels_, window + tap * channels_);
                   });
                   routines_.transpose(window, channels_, patches + i * pitch(), taps_, taps_,
                                       channels_);
                 });
  }

  /// Windows overlap, so each thread takes some channels.
  void add_patches(Interval positions, T* patches, T* image) const {
    const Index lines = ceil_div(channels_, 16);
    const int threads = threads_for(positions.size() * length(),
                                    static_cast<int>(std::min<Index>(threads_, lines)));
    on_threads(threads, [&](int thread) {
      const Interval own = even_piece(lines, threads, thread);
      const Index first = 16 * own.begin;
      const Index count = std::min(16 * own.end, channels_) - first;
      T* window = window_of(patches, thread);
      for (Index i = 0; i < positions.size(); ++i) {
        routines_.transpose(patches + i * pitch() + first * taps_, taps_, window, count, count,
                            taps_);
        for_each_tap(positions.begin + i, [&](Index tap, Index offset) {
#pragma omp simd
          for (Index c = 0; c < count; ++c) image[offset + first + c] += window[tap * count + c];
        });
      }
    });
  }

  /// Passes each tap of one position's window with its offset in the image, skipping padding.
  template <class Visit> void for_each_tap(Index position, Visit visit) const {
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
          visit((i * volume_[1].window.size + j) * volume_[2].window.size + k,
                image_strides_.at(position, d, h, w));
        });
      });
    });
  }

  std::shared_ptr<const Op> op_;
  const Conv& conv_;
  int threads_;
  BlockRoutines<T> routines_ = block_routines<T>();
  Volume volume_;
  VolumeStrides image_strides_;
  /// Of one group.
  Index channels_;
  Index filters_;
  Index groups_;
  Index taps_;
  Index positions_;
  Index position_stride_;
  Index chunk_;
  /// Fills the image's gradient with a number.
  std::optional<StridedCopy<T, T>> clear_;
};

}  // namespace

std::unique_ptr<Kernel> make_im2col(const Call& call, int threads) {
  return make_typed<Im2col>(call, threads);
}

}  // namespace tilewise::cpu
