#include "ops/resample.hpp"

#include "backend/cpu/axis_walk.hpp"
#include "backend/cpu/kernels.hpp"

namespace tilewise::cpu {
namespace {

/// One thread walks all of the resampled axis for some lines, so writes never race.
template <class T> class ResampleKernel final : public Kernel {
 public:
  ResampleKernel(const Call& call, int threads)
      : op_(std::dynamic_pointer_cast<const Resample>(call.op)),
        input_(call.layout(op_->adjoint ? 1 : 0)),
        output_(call.layout(op_->adjoint ? 0 : 1)),
        walk_(input_, output_, op_->axis, threads),
        input_step_(input_.strides[op_->axis]),
        output_step_(output_.strides[op_->axis]) {}

  double busy_threads() const override { return walk_.busy_threads(); }

  void run(const Addresses& at) override {
    // Not in the constructor, since plans are also compiled for tensors that fit no memory.
    if (taps_.empty()) list_taps();
    walk_([&](Index input, Index output, Index lines) {
      if (op_->adjoint) {
        add_to_taps(at.operand<T>() + output, at.result<T>() + input, lines);
      } else {
        sum_taps(at.operand<T>() + input, at.result<T>() + output, lines);
      }
    });
  }

 private:
  struct Taps {
    /// That of the first, in entries.
    Index offset;
    Index count;
  };

  void list_taps() {
    const Interval outputs = output_.box[op_->axis];
    for (Index output = outputs.begin; output < outputs.end; ++output) {
      const Resampling::Taps taps = op_->resampling.taps(output);
      taps_.push_back({(taps.first - input_.box[op_->axis].begin) * input_step_, taps.count});
      for (Index i = 0; i < taps.count; ++i)
        weights_.push_back(static_cast<T>(op_->resampling.weight(taps, taps.first + i)));
    }
  }

  void sum_taps(const T* x, T* y, Index lines) const {
    const T* weights = weights_.data();
    for (const auto [offset, count] : taps_) {
      const T* const first = x + offset;
      if (count == 1) {
        std::copy_n(first, lines, y);
      } else {
        const T* const second = first + input_step_;
        const T a = weights[0];
        const T b = weights[1];
#pragma omp simd
        for (Index i = 0; i < lines; ++i) y[i] = a * first[i] + b * second[i];
        for (Index tap = 2; tap < count; ++tap)
          add(weights[tap], first + tap * input_step_, y, lines);
      }
      weights += count;
      y += output_step_;
    }
  }

  void add_to_taps(const T* dy, T* dx, Index lines) const {
    for (Index i = 0; i < input_.box[op_->axis].size(); ++i)
      std::fill_n(dx + i * input_step_, lines, T{0});
    const T* weight = weights_.data();
    for (const auto [offset, count] : taps_) {
      for (Index tap = 0; tap < count; ++tap)
        add(*weight++, dy, dx + offset + tap * input_step_, lines);
      dy += output_step_;
    }
  }

  static void add(T weight, const T* terms, T* totals, Index lines) {
#pragma omp simd
    for (Index i = 0; i < lines; ++i) totals[i] += weight * terms[i];
  }

  std::shared_ptr<const Resample> op_;
  Layout input_;
  Layout output_;
  AxisWalk walk_;
  Index input_step_;
  Index output_step_;
  /// For each output of this rank, and then for each of their taps.
  std::vector<Taps> taps_;
  std::vector<T> weights_;
};

}  // namespace

// Integers have one tap, which is copied.
std::unique_ptr<Kernel> make_resample(const Call& call, int threads) {
  return make_bitwise<ResampleKernel>(call, threads);
}

}  // namespace tilewise::cpu
