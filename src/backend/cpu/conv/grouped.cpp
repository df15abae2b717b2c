#include <cmath>
#include <map>

#include "backend/cpu/conv/algorithms.hpp"
#include "backend/cpu/parallel.hpp"
#include "backend/nest.hpp"
#include "ops/conv.hpp"

namespace tilewise::cpu {
namespace {

/// Runs an ungrouped kernel for each few groups, whose filters are the blocks on its diagonal.
class Grouped final : public Kernel {
 public:
  Grouped(const Call& call, int threads, const ConvMaker& make)
      : op_(call.op), conv_(op_of<Conv>(call)) {
    const auto [x, w, y] = conv_.by_role(call.operands[0], call.operands[1], call.results[0]);
    channels_ = w.box[1].size();
    groups_ = x.box[1].size() / channels_;
    filters_ = y.box[1].size() / groups_;
    row_floats_ = entries(drop_front(w.shape()));
    merged_ = std::min(merged_groups(call), groups_);
    sets_ = ceil_div(groups_, merged_);
    const bool is_balanced = 4 * round_up(sets_, threads) <= 5 * sets_;
    workers_.resize(is_balanced ? threads_for(static_cast<Index>(textbook_work(call)) / 8, threads)
                                : 1);
    // The filter's gradient never runs its groups again one by one.
    const Index single = conv_.computes == Conv::w ? 0 : 1;
    for (Worker& worker : workers_) {
      for (const Index count : {merged_, groups_ % merged_, single}) {
        if (count == 0 || worker.kernels.contains(count)) continue;
        const auto& kernel = worker.kernels[count] =
            make(ungrouped(call, count), is_balanced ? 1 : threads);
        kernel_bytes_ =
            std::max(kernel_bytes_, round_up(kernel->workspace_bytes(), memory_alignment));
      }
    }
    Shape positions = call.results[0].shape();
    positions[1] = 1;
    positions_ = make_nest(positions, call.results[0].order(), call.results);
    row_ = take_loop(positions_);
  }

  Index workspace_bytes() const override { return std::ssize(workers_) * own_bytes(); }
  double busy_threads() const override {
    return busy_with(sets_, count_of(workers_)) * workers_[0].kernels.at(merged_)->busy_threads();
  }

  void run(const Addresses& at) override {
    parallel_for(count_of(workers_), sets_, [&](Index set, int thread) {
      const Index first = set * merged_;
      const Index count = std::min(merged_, groups_ - first);
      const float* result = run_groups(at, thread, first, count);
      // The zeros beside the diagonal spread a NaN or an infinity to all groups of the set.
      if (count == 1 || conv_.computes == Conv::w || is_finite(result)) return;
      for (Index group = first; group < first + count; ++group) run_groups(at, thread, group, 1);
    });
  }

 private:
  struct Worker {
    /// By the number of groups.
    std::map<Index, std::unique_ptr<Kernel>> kernels;
    Addresses at{{nullptr, nullptr}, {nullptr}};
  };

  /// Returns their part of the result.
  const float* run_groups(const Addresses& at, int thread, Index first, Index count) {
    Worker& worker = workers_[thread];
    const auto tensors = conv_.by_role(at.operands[0], at.operands[1], at.results[0]);
    const auto part = [&](int role, Index size) {
      return reinterpret_cast<float*>(tensors[role]) + first * size;
    };
    worker.at.workspace = at.workspace + thread * own_bytes();
    float* filter = part(Conv::w, filters_ * row_floats_);
    float* diagonal =
        count > 1 ? reinterpret_cast<float*>(worker.at.workspace + kernel_bytes_) : filter;
    const auto copy_blocks = [&](bool expands) {
      for (Index row = 0; count > 1 && row < count * filters_; ++row) {
        float* own = filter + row * row_floats_;
        float* wide = diagonal + row * count * row_floats_;
        if (expands) std::fill_n(wide, count * row_floats_, 0.0F);
        wide += row / filters_ * row_floats_;
        std::copy_n(expands ? own : wide, row_floats_, expands ? wide : own);
      }
    };
    const std::array parts = {part(Conv::x, channels_), diagonal, part(Conv::y, filters_)};
    for (int role = 0, operand = 0; role < count_of(parts); ++role) {
      (role == conv_.computes ? worker.at.results[0] : worker.at.operands[operand++]) =
          reinterpret_cast<std::byte*>(parts[role]);
    }
    if (conv_.computes != Conv::w) copy_blocks(true);
    worker.kernels.at(count)->run(worker.at);
    if (conv_.computes == Conv::w) copy_blocks(false);
    return parts[conv_.computes];
  }

  /// Looks at one channel of the result.
  bool is_finite(const float* channel) const {
    for (Index trip = 0; trip < trip_count(positions_); ++trip) {
      const float* row = channel + offset_at(positions_, 0, trip);
      for (Index i = 0; i < row_.extent; ++i) {
        if (!std::isfinite(row[i * row_.strides[0]])) return false;
      }
    }
    return true;
  }

  Index own_bytes() const {
    const Index diagonal = merged_ > 1 ? merged_ * merged_ * filters_ * row_floats_ : 0;
    return kernel_bytes_ + round_up(diagonal * Index{sizeof(float)}, memory_alignment);
  }

  std::shared_ptr<const Op> op_;
  const Conv& conv_;
  /// Of one group, and the entries of one filter.
  Index channels_;
  Index filters_;
  Index row_floats_;
  Index groups_;
  /// The groups in a set, and the number of sets.
  Index merged_;
  Index sets_;
  Index kernel_bytes_ = 0;
  std::vector<Worker> workers_;
  /// The loops over the result's positions, and the innermost of them.
  Nest positions_;
  Loop row_;
};

/// The filter's shape in the unsharded node, with the filters of just one group.
Shape filter_of_group(const Call& call) {
  const auto& conv = op_of<Conv>(call);
  Shape shape =
      conv.by_role(call.types.operand(0), call.types.operand(1), call.types.result())[Conv::w];
  shape[0] /= conv.groups;
  return shape;
}

}  // namespace

Index merged_groups(const Call& call) {
  constexpr Index cache_line = 16;
  const Shape filter = filter_of_group(call);
  return std::min(ceil_div(cache_line, std::max(filter[0], filter[1])), op_of<Conv>(call).groups);
}

Call ungrouped(Call call, Index groups) {
  const auto& conv = op_of<Conv>(call);
  const Shape filter = filter_of_group(call);
  const auto [x, w, y] = conv.by_role(0, 1, 2);
  const auto resize = [&](int tensor, int axis, Index extent) {
    call.layout(tensor).box[axis] = {0, groups * extent};
    (call.writes(tensor) ? call.types.results[0] : call.types.operands[tensor]).shape[axis] =
        groups * extent;
  };
  resize(x, 1, filter[1]);
  resize(w, 1, filter[1]);
  resize(w, 0, filter[0]);
  resize(y, 1, filter[0]);
  call.layout(w).strides = row_major_strides(call.layout(w).shape());
  call.loops[1] = {0, groups * filter[0]};
  call.loops.push_back({0, groups * filter[1]});
  call.op = std::make_shared<Conv>(conv.computes, conv.input, conv.windows, 1);
  return call;
}

std::unique_ptr<Kernel> make_grouped(const Call& call, int threads, const ConvMaker& make) {
  return std::make_unique<Grouped>(call, threads, make);
}

}  // namespace tilewise::cpu
