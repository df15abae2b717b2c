#include "ops/gather.hpp"
#include <algorithm>
#include "backend/cpu/kernels.hpp"
#include "backend/cpu/parallel.hpp"
#include "backend/nest.hpp"

namespace tilewise::cpu {
namespace {

/// No two threads add to the same entry, so sums are deterministic.
template <class T> class GatherKernel final : public Kernel {
 public:
  GatherKernel(const Call& call, int threads) : adjoint_(op_of<Gather>(call).adjoint) {
    const int axis = op_of<Gather>(call).axis;
    const std::vector<Layout> tensors = {adjoint_ ? call.operands[0] : call.results[0],
                                         call.operands[1],
                                         adjoint_ ? call.results[0] : call.operands[0]};
    const Shape shape = tensors[picked].shape();
    outer_ = make_nest(shape, axis_range(0, axis), tensors);
    along_ = make_nest(shape, {axis}, tensors).back();
    inner_ = make_nest(shape, axis_range(axis + 1, count_of(shape)), tensors);
    run_ = take_loop(inner_);
    rows_ = tensors[table].box[axis];
    row_stride_ = tensors[table].strides[axis];
    table_entries_ = volume(tensors[table].box);
    threads_ = threads_for(4 * entries(shape), threads);
    starting_threads_ = threads_for(table_entries_, threads);
    shares_lines_ =
        entries(select(tensors[table].shape(), axis_range(0, axis))) == trip_count(outer_) &&
        trip_count(outer_) >= threads_;
  }

  double busy_threads() const override {
    return busy_with(shares_lines_ ? trip_count(outer_) : (adjoint_ ? rows_.size() : along_.extent),
                     threads_);
  }

  void run(const Addresses& at) override {
    if (adjoint_) start_table(at);
    on_threads(threads_, [&](int thread) {
      const auto share = [&](Index count, bool is_shared) {
        return is_shared ? even_piece(count, threads_, thread) : Interval{0, count};
      };
      const Interval lines = share(trip_count(outer_), shares_lines_);
      const Interval picks = share(along_.extent, !shares_lines_ && !adjoint_);
      const Interval rows = share(rows_.size(), !shares_lines_ && adjoint_);
      for (Index line = lines.begin; line < lines.end; ++line) {
        // The picks go in batches, which share the arithmetic of the offsets.
        for (Index pick = picks.begin; pick < picks.end; pick += batch) {
          for (Index trip = 0; trip < trip_count(inner_); ++trip) {
            const auto start = [&](int tensor) {
              return offset_at(outer_, tensor, line) + offset_at(inner_, tensor, trip);
            };
            const Index first = start(picked);
            const double* index = at.operand<double>(1) + start(indices);
            const Index corner = start(table);
            for (Index i = pick; i < std::min(pick + batch, picks.end); ++i) {
              move(at, first + i * along_.strides[picked], index + i * along_.strides[indices],
                   corner, rows);
            }
          }
        }
      }
    });
  }

 private:
  static constexpr int picked = 0;
  static constexpr int indices = 1;
  static constexpr int table = 2;
  static constexpr Index batch = 32;

  /// Initializes the result with zeros, or with the base table unless the update is in place.
  void start_table(const Addresses& at) const {
    const T* const base = at.operands.size() > 2 ? at.operand<T>(2) : nullptr;
    if (base == at.result<T>()) return;
    on_threads(starting_threads_, [&](int thread) {
      const Interval part = even_piece(table_entries_, starting_threads_, thread);
      T* const first = at.result<T>() + part.begin;
      base == nullptr ? std::fill_n(first, part.size(), T{0})
                      : std::copy_n(base + part.begin, part.size(), first);
    });
  }

  /// Gathers or scatters one run of entries. `rows` is relative to this rank's rows.
  void move(const Addresses& at, Index first, const double* index, Index corner,
            Interval rows) const {
    const Strides& steps = run_.strides;
    const Index step = steps[table];
    const Index alike = steps[indices] == 0 ? run_.extent : 1;
    for (Index entry = 0; entry < run_.extent; entry += alike) {
      const double row = index[entry * steps[indices]];
      const bool is_here = static_cast<double>(rows_.begin + rows.begin) <= row &&
                           row < static_cast<double>(rows_.begin + rows.end);
      const Index stored =
          corner + (is_here ? (static_cast<Index>(row) - rows_.begin) * row_stride_ : 0);
      const T* const source = at.operand<T>() + (adjoint_ ? first : stored);
      T* const target = at.result<T>() + (adjoint_ ? stored : first);
      if (adjoint_) {
        if (!is_here) continue;
#pragma omp simd
        for (Index i = entry; i < entry + alike; ++i) target[i * step] += source[i];
      } else if (is_here && step == 1 && alike >= 16) {
        std::copy_n(source + entry, alike, target + entry);
      } else {
        for (Index i = entry; i < entry + alike; ++i) target[i] = is_here ? source[i * step] : 0;
      }
    }
  }

  bool adjoint_;
  int threads_;
  int starting_threads_;
  /// The axes before the indexed axis, that axis, the axes after it, and the innermost of those.
  Nest outer_;
  Loop along_;
  Nest inner_;
  Loop run_;
  Interval rows_;
  Index row_stride_;
  Index table_entries_;
  /// If false, threads split the indices or, in the adjoint, the table's rows.
  bool shares_lines_;
};

}  // namespace

std::unique_ptr<Kernel> make_gather(const Call& call, int threads) {
  // Unsigned sums wrap.
  return make_for_any_type<GatherKernel, std::uint64_t>(call, threads);
}

}  // namespace tilewise::cpu
