#include "ops/tessellate.hpp"

#include <array>

#include "backend/cpu/kernels.hpp"
#include "backend/cpu/parallel.hpp"
#include "backend/cpu/simd/blocks.hpp"

namespace tilewise::cpu {
namespace {

/// The prefetch distance in the tiled tensor, in entries.
constexpr Index lead = 512;

/// One axis of a tiling, on this rank. Coordinates are global.
struct TiledAxis {
  Index period;
  Interval pattern;
  Interval tiled;
  Index pattern_stride;
  Index tiled_stride;

  /// The first tiled coordinate that reads entry `i` of the pattern. May be past the end.
  Index first_reader(Index i) const {
    return tiled.begin + (i - tiled.begin % period + period) % period;
  }
};

/// The axes in memory order. Inner axes that do not repeat merge into the next one out.
std::vector<TiledAxis> tiled_axes(const Call& call) {
  const auto& op = op_of<Tessellate>(call);
  const Layout& pattern = op.adjoint ? call.results[0] : call.operands[0];
  const Layout& tiled = op.adjoint ? call.operands[0] : call.results[0];
  std::vector<TiledAxis> axes;
  for (const int axis : tiled.order()) {
    TiledAxis next{op.pattern_shape(call.types)[axis], pattern.box[axis], tiled.box[axis],
                   pattern.strides[axis], tiled.strides[axis]};
    const Index n = next.period;
    if (!axes.empty() && next.pattern == Interval{0, n} && next.tiled == next.pattern &&
        axes.back().pattern_stride == n * next.pattern_stride &&
        axes.back().tiled_stride == n * next.tiled_stride) {
      const TiledAxis outer = axes.back();
      axes.pop_back();
      next.period = outer.period * n;
      next.pattern = {outer.pattern.begin * n, outer.pattern.end * n};
      next.tiled = {outer.tiled.begin * n, outer.tiled.end * n};
    }
    axes.push_back(next);
  }
  return axes;
}

/// Walks the rows of the result in chunks, and calls `Derived::fill` for each chunk.
template <class Derived> class RowKernel : public Kernel {
 public:
  void run(const Addresses& at) final {
    const Interval row = inner_.*written_;
    const Index chunks = ceil_div(row.size(), chunk);
    Index rows = 1;
    for (const TiledAxis& axis : outer_) rows *= (axis.*written_).size();
    parallel_for(threads_, rows * chunks, [&](Index item) {
      const Index begin = row.begin + item % chunks * chunk;
      static_cast<const Derived*>(this)->fill(at, item / chunks,
                                              {begin, std::min(begin + chunk, row.end)});
    });
  }

 private:
  friend Derived;
  static constexpr Index chunk = 2048;

  RowKernel(const Call& call, int threads, Interval TiledAxis::* written)
      : outer_(tiled_axes(call)),
        inner_(outer_.back()),
        written_(written),
        threads_(threads_for(volume(call.loops), threads)) {
    outer_.pop_back();
    std::ranges::reverse(outer_);
  }

  /// Innermost first.
  std::vector<TiledAxis> outer_;
  TiledAxis inner_;
  Interval TiledAxis::* written_;
  int threads_;
};

template <class T> class TessellateKernel final : public RowKernel<TessellateKernel<T>> {
 public:
  TessellateKernel(const Call& call, int threads)
      : RowKernel<TessellateKernel>(call, threads, &TiledAxis::tiled) {}

  void fill(const Addresses& at, Index row, Interval columns) const {
    const T* source = at.operand<T>();
    T* target = at.result<T>();
    for (const TiledAxis& axis : this->outer_) {
      const Index j = row % axis.tiled.size();
      row /= axis.tiled.size();
      source += ((axis.tiled.begin + j) % axis.period - axis.pattern.begin) * axis.pattern_stride;
      target += j * axis.tiled_stride;
    }
    const auto [period, pattern, tiled, read, write] = this->inner_;
    target += (columns.begin - tiled.begin) * write;
    // One period comes from the pattern. After that the row copies itself, doubling each time.
    Index done = 0;
    for (const Index first = std::min(period, columns.size()); done < first;) {
      const Index phase = (columns.begin + done) % period;
      const Index count = std::min(period - phase, first - done);
      copy(source + (phase - pattern.begin) * read, read, target + done * write, write, count);
      done += count;
    }
    for (; done < columns.size(); done *= 2) {
      copy(target, write, target + done * write, write, std::min(done, columns.size() - done));
    }
  }

 private:
  void copy(const T* source, Index read, T* target, Index write, Index count) const {
    if (read == 1 && write == 1) {
      routines_.copy(source, target, count, lead);
    } else {
      for (Index i = 0; i < count; ++i) target[i * write] = source[i * read];
    }
  }

  BlockRoutines<T> routines_ = block_routines<T>();
};

/// Each chunk of the pattern gathers and sums its terms in double, so threads write disjoint data.
template <class T> class AdjointKernel final : public RowKernel<AdjointKernel<T>> {
 public:
  AdjointKernel(const Call& call, int threads)
      : RowKernel<AdjointKernel>(call, threads, &TiledAxis::pattern) {}

  void fill(const Addresses& at, Index row, Interval columns) const {
    const TiledAxis& inner = this->inner_;
    // A short period would not fill a vector, so sum several periods at once and fold them later.
    const Index period = inner.period;
    const Index repeats = columns.size() < period ? 1
                                                  : std::min(ceil_div(inner.tiled.end, period),
                                                             AdjointKernel::chunk / period);
    const Index length = repeats * columns.size();
    std::array<double, AdjointKernel::chunk> totals;
    std::fill_n(totals.begin(), length, 0);
    add_rows(count_of(this->outer_) - 1, row, at.operand<T>(),
             {repeats * period, {columns.begin, columns.begin + length}, totals.data()});
    for (Index first = period; first < length; first += period) {
#pragma omp simd
      for (Index i = 0; i < period; ++i) totals[i] += totals[first + i];
    }
    T* target = at.result<T>() + (columns.begin - inner.pattern.begin) * inner.pattern_stride;
    for (const TiledAxis& axis : this->outer_) {
      target += row % axis.pattern.size() * axis.pattern_stride;
      row /= axis.pattern.size();
    }
#pragma omp simd
    for (Index i = 0; i < columns.size(); ++i) {
      target[i * inner.pattern_stride] = static_cast<T>(totals[i]);
    }
  }

 private:
  /// The totals of some columns of each period.
  struct Sums {
    Index period;
    Interval columns;
    double* totals;
  };

  /// Adds every tiled row that reads the given row of the pattern, from outer axis `depth` inwards.
  void add_rows(int depth, Index row, const T* source, const Sums& sums) const {
    if (depth < 0) return add_matrix(source, 0, 1, sums);
    const TiledAxis& axis = this->outer_[depth];
    Index inside = 1;
    for (int i = 0; i < depth; ++i) inside *= this->outer_[i].pattern.size();
    const Index first = axis.first_reader(axis.pattern.begin + row / inside);
    const Index count = ceil_div(std::max<Index>(axis.tiled.end - first, 0), axis.period);
    const Index pitch = axis.period * axis.tiled_stride;
    if (count == 0) return;
    source += (first - axis.tiled.begin) * axis.tiled_stride;
    if (depth == 0) return add_matrix(source, pitch, count, sums);
    for (Index j = 0; j < count; ++j) add_rows(depth - 1, row % inside, source + j * pitch, sums);
  }

  void add_matrix(const T* source, Index pitch, Index rows, const Sums& sums) const {
    const auto [period, columns, totals] = sums;
    const Interval tiled = this->inner_.tiled;
    const Index stride = this->inner_.tiled_stride;
    for (Index base = tiled.begin / period * period; base < tiled.end; base += period) {
      const Interval run = intersect(tiled, {base + columns.begin, base + columns.end});
      if (run.empty()) continue;
      const T* terms = source + (run.begin - tiled.begin) * stride;
      double* own = totals + (run.begin - base - columns.begin);
      if (stride == 1) routines_.add_rows(terms, pitch, rows, run.size(), own);
      for (Index row = 0; stride != 1 && row < rows; ++row) {
        for (Index i = 0; i < run.size(); ++i) own[i] += terms[row * pitch + i * stride];
      }
    }
  }

  BlockRoutines<T> routines_ = block_routines<T>();
};

}  // namespace

std::unique_ptr<Kernel> make_tessellate(const Call& call, int threads) {
  return op_of<Tessellate>(call).adjoint ? make_typed<AdjointKernel>(call, threads)
                                         : make_bitwise<TessellateKernel>(call, threads);
}

}  // namespace tilewise::cpu
