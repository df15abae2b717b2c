#include "ops/resample.hpp"

#include "backend/cpu/kernels.hpp"
#include "backend/cpu/parallel.hpp"
#include "backend/nest.hpp"

namespace tilewise::cpu {
namespace {

/// Walks the resampled axis for one run of the other axes at a time, so threads never meet.
template <class T> class ResampleKernel final : public Kernel {
 public:
  ResampleKernel(const Call& call, int threads)
      : resampling_(op_of<Resample>(call).resampling),
        adjoint_(op_of<Resample>(call).adjoint),
        threads_(threads_for(volume(call.loops), threads)) {
    const int axis = op_of<Resample>(call).axis;
    const std::vector<Layout> tensors =
        adjoint_ ? joined(call.results, call.operands) : joined(call.operands, call.results);
    inputs_ = tensors[in].box[axis];
    outputs_ = tensors[out].box[axis];
    steps_ = {tensors[in].strides[axis], tensors[out].strides[axis]};
    Shape others = tensors[out].shape();
    others[axis] = 1;
    outer_ = make_nest(others, tensors[out].order(), tensors);
    const bool is_contiguous = outer_.back().strides == Strides{1, 1};
    run_ = is_contiguous ? take_loop(outer_).extent : 1;
  }

  void run(const Addresses& at) override {
    const Index chunks = ceil_div(run_, chunk);
    parallel_for(threads_, trip_count(outer_) * chunks, [&](Index item) {
      const Index first = item % chunks * chunk;
      const Index count = std::min(chunk, run_ - first);
      const auto start = [&](int tensor) {
        return offset_at(outer_, tensor, item / chunks) + first;
      };
      if (adjoint_) {
        hand_back(at.operand<T>() + start(out), at.result<T>() + start(in), count);
      } else {
        blend(at.operand<T>() + start(in), at.result<T>() + start(out), count);
      }
    });
  }

 private:
  static constexpr int in = 0;
  static constexpr int out = 1;
  static constexpr Index chunk = 1024;

  void blend(const T* x, T* y, Index count) const {
    for (Index output = outputs_.begin; output < outputs_.end; ++output, y += steps_[out]) {
      const auto [input, weight] = resampling_.blend(output);
      const T* low = x + (input - inputs_.begin) * steps_[in];
      if (weight == 0) {
        std::copy_n(low, count, y);
        continue;
      }
      const T* high = low + steps_[in];
      const auto share = static_cast<T>(weight);
      for (Index i = 0; i < count; ++i) y[i] = (1 - share) * low[i] + share * high[i];
    }
  }

  void hand_back(const T* dy, T* dx, Index count) const {
    for (Index i = 0; i < inputs_.size(); ++i) std::fill_n(dx + i * steps_[in], count, T{0});
    for (Index output = outputs_.begin; output < outputs_.end; ++output, dy += steps_[out]) {
      const auto add = [&](Index input, double weight) {
        T* total = dx + (input - inputs_.begin) * steps_[in];
        for (Index i = 0; i < count; ++i) total[i] += static_cast<T>(weight) * dy[i];
      };
      const auto [input, weight] = resampling_.blend(output);
      add(input, 1 - weight);
      if (weight > 0) add(input + 1, weight);
    }
  }

  Resampling resampling_;
  bool adjoint_;
  int threads_;
  Interval inputs_;
  Interval outputs_;
  /// The two tensors' strides along the resampled axis.
  Strides steps_;
  Nest outer_;
  Index run_;
};

}  // namespace

std::unique_ptr<Kernel> make_resample(const Call& call, int threads) {
  return make_typed<ResampleKernel>(call, threads);
}

}  // namespace tilewise::cpu
