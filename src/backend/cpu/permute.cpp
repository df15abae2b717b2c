#include <optional>

#include <hwy/cache_control.h>

#include "backend/cpu/kernels.hpp"
#include "backend/cpu/parallel.hpp"
#include "backend/cpu/simd/blocks.hpp"
#include "backend/nest.hpp"

namespace tilewise::cpu {
namespace {

constexpr int from = 0;
constexpr int to = 1;
constexpr int staged = 2;
/// The minimum contiguous runs of a block. Reads can be short, since the next block continues them.
constexpr Index read_bytes = 256;
constexpr Index write_bytes = 1024;
/// Smaller results should stay in cache for their consumers.
constexpr Index large_bytes = Index{8} << 20;

/// The offsets of all iterations of `loops`, which are listed innermost first.
std::vector<Index> offsets_of(const Nest& nest, const Axes& loops, int tensor) {
  Nest chosen = select(nest, loops);
  std::ranges::reverse(chosen);
  std::vector<Index> offsets(trip_count(chosen));
  for (Index i = 0; i < std::ssize(offsets); ++i) offsets[i] = offset_at(chosen, tensor, i);
  return offsets;
}

Axes without(Axes loops, const Axes& unwanted) {
  std::erase_if(loops, [&](int loop) { return std::ranges::count(unwanted, loop) > 0; });
  return loops;
}

/// Permutes a tensor that is too large for the cache. Blocks span as many axes as needed to have
/// contiguous runs in both tensors. Each block is transposed into a buffer and written out with
/// non-temporal stores, while the next block is prefetched.
template <class T> class PermuteKernel final : public Kernel {
 public:
  PermuteKernel(const Call& call, int threads)
      : whole_(make_nest(call.results[0].shape(), call.operands[0].order(),
                         {call.operands[0], call.results[0]})),
        block_(whole_),
        threads_(threads) {
    for (Loop& loop : block_) loop.extent = 1;
    grow_run(to, write_bytes / Index{sizeof(T)});
    grow_run(from, read_bytes / Index{sizeof(T)});
    const Axes written = run_of(to);
    const Axes read = run_of(from);
    const Axes across = without(in_order(from), written);
    write_length_ = trip_count(select(block_, written));
    // An odd number of cache lines per row avoids set conflicts.
    pitch_ = (ceil_div(write_length_, line) | 1) * line;
    Index stride = 1;
    for (const int loop : joined(written, across)) {
      if (!across.empty() && loop == across.front()) stride = pitch_;
      block_[loop].strides.push_back(std::exchange(stride, stride * block_[loop].extent));
    }
    write_runs_ = offsets_of(block_, across, to);
    choose_matrix(written, read);
    const Index read_length = trip_count(select(block_, read));
    for (const Index run : offsets_of(block_, without(in_order(from), read), from)) {
      for (Index i = 0; i < read_length; i += line) read_lines_.push_back(run + i);
    }
    for (int loop = 0; loop < count_of(whole_); ++loop) blocks_ *= pieces(loop);
  }

  Index workspace_bytes() const override { return threads_ * buffer_entries() * Index{sizeof(T)}; }

  double busy_threads() const override { return busy_with(blocks_, threads_); }

  void run(const Addresses& at) override {
    on_threads(threads_, [&](int thread) {
      T* buffer = reinterpret_cast<T*>(at.workspace) + thread * buffer_entries();
      const Interval own = even_piece(blocks_, threads_, thread);
      for (Index block = own.begin; block < own.end; ++block) {
        T* target = at.result<T>() + corner(block, to);
        for (const Index run : write_runs_) {
          hwy::Prefetch(target + run);
          hwy::Prefetch(target + run + write_length_ - 1);
        }
        fill(at.operand<T>() + corner(block, from), buffer,
             at.operand<T>() + corner(std::min(block + 1, blocks_ - 1), from));
        for (Index run = 0; run < std::ssize(write_runs_); ++run) {
          routines_.stream(buffer + run * pitch_, target + write_runs_[run], write_length_);
        }
      }
      hwy::FlushStream();
    });
  }

 private:
  static constexpr Index line = memory_alignment / sizeof(T);

  Index buffer_entries() const { return std::ssize(write_runs_) * pitch_; }
  Index pieces(int loop) const { return ceil_div(whole_[loop].extent, block_[loop].extent); }

  /// The loops by increasing stride in a tensor.
  Axes in_order(int tensor) const {
    Axes loops = axis_range(0, count_of(whole_));
    std::erase_if(loops, [&](int loop) { return whole_[loop].extent == 1; });
    std::ranges::sort(loops, {}, [&](int loop) { return whole_[loop].strides[tensor]; });
    return loops;
  }

  void grow_run(int tensor, Index wanted) {
    Index length = 1;
    for (const int loop : in_order(tensor)) {
      const Index extent = whole_[loop].extent;
      if (length >= wanted || whole_[loop].strides[tensor] != length) break;
      const Index parts = std::max<Index>(extent / ceil_div(wanted, length), 1);
      const Index size = round_up(ceil_div(extent, parts), length == 1 ? line : 1);
      block_[loop].extent = std::max(block_[loop].extent, std::min(size, extent));
      length *= block_[loop].extent;
    }
  }

  /// The loops over which a block is contiguous in a tensor.
  Axes run_of(int tensor) const {
    Axes run;
    for (const int loop : in_order(tensor)) {
      if (block_[loop].strides[tensor] != trip_count(select(block_, run))) break;
      run.push_back(loop);
    }
    return run;
  }

  /// Views the block as matrices, whose columns are adjacent in the source and whose rows are
  /// adjacent in the buffer. If both tensors have the same innermost loop, there is one row.
  void choose_matrix(const Axes& written, const Axes& read) {
    Axes rows;
    Axes columns = {read.front()};
    const auto grow = [&](Axes& side, const Axes& run) {
      if (side.size() == run.size() || without({run[side.size()]}, joined(rows, columns)).empty()) {
        return false;
      }
      side.push_back(run[side.size()]);
      return true;
    };
    keeps_rows_ = !grow(rows, written);
    for (bool grows = !keeps_rows_; grows;) {
      grows = trip_count(select(block_, rows)) < trip_count(select(block_, columns))
                  ? grow(rows, written) || grow(columns, read)
                  : grow(columns, read) || grow(rows, written);
    }
    rows_ = offsets_of(block_, rows, from);
    columns_ = offsets_of(block_, columns, staged);
    const Axes others = without(in_order(from), joined(rows, columns));
    matrices_ = {offsets_of(block_, others, from), offsets_of(block_, others, staged)};
  }

  /// Along each loop, the last block overlaps the one before it.
  Index corner(Index block, int tensor) const {
    Index offset = 0;
    for (int loop = count_of(whole_) - 1; loop >= 0; --loop) {
      const Index size = block_[loop].extent;
      offset += std::min(block % pieces(loop) * size, whole_[loop].extent - size) *
                whole_[loop].strides[tensor];
      block /= pieces(loop);
    }
    return offset;
  }

  void fill(const T* source, T* buffer, const T* later) const {
    constexpr Index together = 8;
    const Index groups = std::max<Index>(std::ssize(rows_) / together, 1);
    const Index lines = ceil_div(std::ssize(read_lines_), std::ssize(matrices_[0]) * groups);
    auto next = read_lines_.begin();
    for (Index matrix = 0; matrix < std::ssize(matrices_[0]); ++matrix) {
      const T* in = source + matrices_[0][matrix];
      T* out = buffer + matrices_[1][matrix];
      for (Index group = 0; group < groups; ++group) {
        const auto end = next + std::min(lines, read_lines_.end() - next);
        for (; next != end; ++next) hwy::Prefetch(later + *next);
        if (keeps_rows_) {
          std::copy_n(in, columns_.size(), out);
          continue;
        }
        const auto rows = std::span(rows_).subspan(
            group * together, group + 1 < groups ? together : std::dynamic_extent);
        routines_.transpose_listed(in, rows, out + group * together, columns_);
      }
    }
  }

  BlockRoutines<T> routines_ = block_routines<T>();
  Nest whole_;
  Nest block_;
  int threads_;
  Index blocks_ = 1;
  /// The offsets of a block's cache lines in the source, and of its runs in the target.
  std::vector<Index> read_lines_;
  std::vector<Index> write_runs_;
  Index write_length_;
  Index pitch_;
  bool keeps_rows_;
  std::vector<Index> rows_;
  std::vector<Index> columns_;
  /// The offset of each matrix in the source and in the buffer.
  std::array<std::vector<Index>, 2> matrices_;
};

}  // namespace

bool is_large_permutation(const Layout& source, const Layout& target) {
  if (source.dtype != target.dtype || source.shape() != target.shape() ||
      target.bytes() < large_bytes) {
    return false;
  }
  const Nest nest = make_nest(target.shape(), target.order(), {source, target});
  const auto is_unit = [](const Loop& loop) { return loop.strides[from] == 1; };
  const bool has_long_runs =
      is_unit(nest.back()) && nest.back().extent * size_of(target.dtype) >= write_bytes;
  const bool reorders =
      significant(source.order(), source.shape()) != significant(target.order(), target.shape());
  return reorders && !has_long_runs && nest.back().strides[to] == 1 &&
         std::ranges::any_of(nest, is_unit);
}

std::unique_ptr<Kernel> make_permute(const Call& call, int threads) {
  return make_typed<PermuteKernel>(call, threads);
}

}  // namespace tilewise::cpu
