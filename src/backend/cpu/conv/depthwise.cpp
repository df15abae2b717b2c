#include "backend/cpu/conv/algorithms.hpp"
#include "backend/cpu/conv/polyphase.hpp"
#include "backend/cpu/parallel.hpp"
#include "backend/cpu/simd/blocks.hpp"
#include "backend/cpu/simd/depthwise_rows.hpp"
#include "ops/conv.hpp"

namespace tilewise::cpu {
namespace {

/// The planes of a band that one depth reads stay in the L2 cache for the next depths.
constexpr Index band_floats = 64 << 10;

std::vector<DepthwiseRow::Run> runs_of(const AxisPhase& phase, Index stride) {
  std::vector<DepthwiseRow::Run> runs;
  for (const auto [tap, offset] : phase.taps) {
    const auto run = std::ranges::find_if(runs, [&](const DepthwiseRow::Run& some) {
      return some.length < longest_tap_run && some.input + some.length * phase.input_step == offset;
    });
    if (run == runs.end()) {
      runs.push_back({offset, phase.inside(offset), 1, tap, 0});
    } else {
      run->tap_step = (tap - run->first_tap) / run->length++;
    }
  }
  for (DepthwiseRow::Run& run : runs) run.input *= stride;
  return runs;
}

/// All three passes of a convolution with one channel and one filter in each group. A task is a
/// band of rows at one depth.
class Depthwise final : public Kernel {
 public:
  Depthwise(const Call& call, int threads)
      : shape_(call),
        writes_filter_(op_of<Conv>(call).computes == Conv::w),
        routines_(depthwise_routines(shape_.channels)),
        threads_(threads_for(static_cast<Index>(textbook_work(call)) / 8, threads)),
        depths_(shape_.outputs(0)),
        heights_(shape_.outputs(1)),
        filter_floats_(round_up(round_up(shape_.channels, routines_.lanes) * shape_.taps(), 16)) {
    for (const AxisPhase& phase : shape_.phases[2])
      runs_.push_back(runs_of(phase, shape_.input.spatial[2]));
    const Index row_floats = shape_.sizes[0] * shape_.phases[1][0].input_step * shape_.channels *
                             std::max<Index>(shape_.phases[2][0].inputs, 1);
    const Index for_cache = ceil_div(heights_, std::max<Index>(band_floats / row_floats, 4));
    const Index for_threads = ceil_div(threads_ > 1 ? 4 * threads_ : 1, shape_.samples * depths_);
    bands_ = std::min(std::max(for_cache, for_threads), heights_);
    threads_ = static_cast<int>(std::min<Index>(threads_, count()));
    sources_.resize(threads_);
    // The spare room avoids false sharing between threads.
    for (auto& sources : sources_) sources.resize(shape_.sizes[0] * shape_.sizes[1] + 8);
  }

  Index workspace_bytes() const override {
    return (writes_filter_ ? 2 * threads_ : 1) * filter_floats_ * Index{sizeof(float)};
  }
  double busy_threads() const override { return busy_with(count(), threads_); }

  void run(const Addresses& at) override { writes_filter_ ? sum_filter(at) : convolve(at); }

 private:
  Index count() const { return shape_.samples * bands_ * depths_; }

  void convolve(const Addresses& at) {
    auto* packed = reinterpret_cast<float*>(at.workspace);
    const Index lanes = routines_.lanes;
    const Index taps = shape_.taps();
    for_each_vector([&](Index in_filter, Index in_packed) {
      copies_.transpose(at.operand<float>(shape_.other_operand) + in_filter, taps,
                        packed + in_packed, lanes, lanes, taps);
    });
    parallel_for(threads_, count(), [&](Index task, int thread) {
      for_each_row(task, thread, [&](const DepthwiseRow& row, Index output) {
        routines_.convolve(row, at.operand<float>(shape_.input_operand), packed,
                           at.result<float>() + output);
      });
    });
  }

  void sum_filter(const Addresses& at) {
    auto* totals = reinterpret_cast<float*>(at.workspace);
    const std::size_t size = filter_floats_;
    on_threads(threads_, [&](int thread) {
      // Short sums, one for each task, limit the rounding error.
      float* own = totals + 2 * size * thread;
      float* terms = own + size;
      std::fill_n(own, size, 0.0F);
      const Interval tasks = even_piece(count(), threads_, thread);
      for (Index task = tasks.begin; task < tasks.end; ++task) {
        std::fill_n(terms, size, 0.0F);
        for_each_row(task, thread, [&](const DepthwiseRow& row, Index output) {
          routines_.add_to_filter(row, at.operand<float>(0), terms, at.operand<float>(1) + output);
        });
        add_terms(1, terms, 1, 0, {own, size});
      }
    });
    add_terms(threads_, totals + 2 * size, threads_ - 1, 2 * filter_floats_, {totals, size});
    const Index lanes = routines_.lanes;
    const Index taps = shape_.taps();
    for_each_vector([&](Index in_filter, Index in_packed) {
      copies_.transpose(totals + in_packed, lanes, at.result<float>() + in_filter, taps, taps,
                        lanes);
    });
  }

  /// Passes the offsets of each vector of channels in the filter and in its packed form.
  template <class Visit> void for_each_vector(Visit visit) const {
    for (Index next = 0; next < shape_.channels; next += routines_.lanes)
      visit(std::min(next, shape_.channels - routines_.lanes) * shape_.taps(),
            next * shape_.taps());
  }

  /// Passes each tap along an axis that reads no padding for an output, and its input.
  template <class Visit> void for_each_tap(int axis, Index output, Visit visit) const {
    const Index step = shape_.phases[axis][0].step;
    const AxisPhase& phase = shape_.phases[axis][output % step];
    for (const auto [tap, offset] : phase.taps) {
      const Index input = output / step * phase.input_step + offset;
      if (0 <= input && input < phase.inputs) visit(tap, input);
    }
  }

  /// Passes each phase of each of a task's rows, and the offset of its first output.
  template <class Visit> void for_each_row(Index task, int thread, Visit visit) {
    const Index sample = task / depths_ / bands_;
    const Index depth = task % depths_;
    const Interval heights = even_piece(heights_, bands_, task / depths_ % bands_);
    for (Index height = heights.begin; height < heights.end; ++height) {
      auto last = sources_[thread].begin();
      for_each_tap(0, depth, [&](Index i, Index d) {
        for_each_tap(1, height, [&](Index j, Index h) {
          *last++ = {shape_.input.at(sample, d, h, 0), (i * shape_.sizes[1] + j) * shape_.sizes[2]};
        });
      });
      for (const AxisPhase& phase : shape_.phases[2]) {
        visit({{sources_[thread].begin(), last},
               runs_[phase.first],
               phase.count,
               shape_.channels,
               shape_.taps(),
               phase.input_step * shape_.input.spatial[2],
               phase.step * shape_.output.spatial[2]},
              shape_.output.at(sample, depth, height, phase.first));
      }
    }
  }

  Polyphase shape_;
  bool writes_filter_;
  DepthwiseRoutines routines_;
  BlockRoutines<float> copies_ = block_routines<float>();
  int threads_;
  Index depths_;
  Index heights_;
  Index bands_;
  Index filter_floats_;
  /// For each phase along the width.
  std::vector<std::vector<DepthwiseRow::Run>> runs_;
  /// For each thread.
  std::vector<std::vector<DepthwiseRow::Source>> sources_;
};

}  // namespace

std::unique_ptr<Kernel> make_depthwise(const Call& call, int threads) {
  return std::make_unique<Depthwise>(call, threads);
}

}  // namespace tilewise::cpu
