#include "ops/fused.hpp"

#include <bit>
#include <numeric>

#include <hwy/cache_control.h>

#include "backend/cpu/kernels.hpp"
#include "backend/cpu/parallel.hpp"
#include "backend/cpu/simd/blocks.hpp"
#include "backend/cpu/simd/formula_loops.hpp"
#include "backend/cpu/simd/narrow.hpp"
#include "backend/nest.hpp"
#include "base/error.hpp"

namespace tilewise::cpu {
namespace {

/// A handful of blocks of this size fit in the L1 cache.
constexpr Index block_bytes = 4096;
/// Code with more instructions uses half-size blocks, which spreads its prefetches more evenly.
constexpr int short_code = 2;
/// A result this large would be evicted from the cache before it is read.
constexpr Index streaming_bytes = Index{32} << 20;

/// Assigns a scratch block to each instruction's result. A block is reused after its last read.
std::vector<int> assign_scratch(const Fused::Code& code) {
  const int first = code.first_instruction();
  std::vector<int> last_use(code.registers(), -1);
  for (int i = 0; i < count_of(code.instructions); ++i) {
    for (const int argument : code.instructions[i].arguments) last_use[argument] = i;
  }
  for (const Fused::Result& result : code.results) last_use[result.source] = code.registers();
  std::vector<int> scratch;
  std::vector<int> busy_until;
  for (int i = 0; i < count_of(code.instructions); ++i) {
    const auto free = std::ranges::find_if(busy_until, [&](int until) { return until <= i; });
    const int block = static_cast<int>(free - busy_until.begin());
    busy_until.resize(std::max(count_of(busy_until), block + 1));
    busy_until[block] = last_use[first + i];
    scratch.push_back(block);
  }
  return scratch;
}

/// Runs fused code a block at a time, with one precompiled SIMD loop per instruction. Contiguous
/// tensors are accessed directly; the rest pass through scratch blocks. Sums accumulate in double
/// across blocks.
template <class T> class FusedKernel final : public Kernel {
 public:
  FusedKernel(const Call& call, int threads)
      : code_(op_of<Fused>(call).code), scratch_of_(assign_scratch(code_)) {
    const std::vector<Layout> tensors = joined(call.operands, call.results);
    const Layout& leader = *std::ranges::max_element(
        tensors, {}, [](const Layout& tensor) { return volume(tensor.box); });
    const Nest nest = make_nest(shape_of(call.loops), leader.order(), tensors);
    for (const auto& instruction : code_.instructions) {
      loops_.push_back(formula_loop(instruction.formula, widened(leader.dtype)));
    }
    for (const Layout& tensor : tensors) {
      narrow_.push_back(is_narrow(tensor.dtype) ? narrow_routines(tensor.dtype) : NarrowRoutines{});
    }
    is_argument_only_.assign(code_.registers(), true);
    for (const auto& result : code_.results) is_argument_only_[result.source] = false;
    is_streamed_.assign(tensors.size(), false);
    writes_directly_.assign(loops_.size(), none);
    for (int i = 0; i < count_of(call.results); ++i) {
      const Layout& result = call.results[i];
      const bool is_reduced = volume(result.box) < volume(call.loops);
      ensure(!is_reduced || result.is_dense(result.order()), "a reduced result has gaps");
      totals_.push_back({total_entries_, total_entries_ + (is_reduced ? volume(result.box) : 0)});
      total_entries_ = round_up(totals_.back().end, memory_alignment / sizeof(double));
      if (result.bytes() >= streaming_bytes && !is_narrow(result.dtype))
        large_results_.push_back(i);
      const int instruction = code_.results[i].source - code_.first_instruction();
      if (!is_reduced && instruction >= 0) writes_directly_[instruction] = i;
    }
    share_out(nest, threads_for(volume(call.loops) * std::ssize(tensors), threads));
  }

  Index workspace_bytes() const override {
    return std::ssize(shares_) * scratch_entries() * Index{sizeof(T)} +
           total_sets_ * total_entries_ * Index{sizeof(double)};
  }

  double busy_threads() const override { return busy_; }

  void run(const Addresses& at) override {
    auto* scratch = reinterpret_cast<T*>(at.workspace);
    auto* totals = reinterpret_cast<double*>(scratch + std::ssize(shares_) * scratch_entries());
    for (Index set = 0; set < total_sets_; ++set) {
      for (int i = 0; i < count_of(totals_); ++i) {
        std::fill_n(totals + set * total_entries_ + totals_[i].begin, totals_[i].size(),
                    identity_of(code_.results[i].reduction));
      }
    }
    // A result that overwrites an operand is already in cache.
    for (const int result : large_results_) {
      is_streamed_[code_.operands + result] =
          std::ranges::count(at.operands, at.results[result]) == 0;
    }
    on_threads(count_of(shares_), [&](int thread) {
      sweep(shares_[thread], {at, scratch + thread * scratch_entries(),
                              totals + thread % total_sets_ * total_entries_});
      if (!large_results_.empty()) hwy::FlushStream();
    });
    for (int i = 0; i < count_of(totals_); ++i) {
      for (Index entry = 0; entry < totals_[i].size(); ++entry) {
        const double* term = totals + totals_[i].begin + entry;
        double total = *term;
        for (Index set = 1; set < total_sets_; ++set) {
          total = combine(code_.results[i].reduction, total, term[set * total_entries_]);
        }
        at.result<T>(i)[entry] = static_cast<T>(total);
      }
    }
  }

 private:
  static constexpr int none = -1;
  static constexpr Index narrow_bytes = size_of(DType::f16);

  /// One thread's iterations and working state. Tensors are numbered operands first, then results.
  struct alignas(memory_alignment) Share {
    Nest outer;
    Loop rows;
    Loop columns;
    Strides start;
    Strides offsets;
    std::vector<Stream> registers;
    /// For each operand, what its scratch block holds, so that a bias is gathered only once.
    std::vector<std::pair<const T*, Index>> gathered;
  };

  struct Context {
    const Addresses& at;
    T* scratch;
    double* totals;
  };

  bool converts(int tensor) const {
    return std::is_same_v<T, float> && narrow_[tensor].widen != nullptr;
  }

  Index scratch_entries() const {
    const int temporaries = scratch_of_.empty() ? 0 : std::ranges::max(scratch_of_) + 1;
    return (code_.first_instruction() + temporaries) * scratch_stride_;
  }

  bool is_reduced_along(const Loop& loop) const {
    return std::ranges::any_of(axis_range(0, count_of(totals_)), [&](int i) {
      return !totals_[i].empty() && loop.strides[code_.operands + i] == 0;
    });
  }

  /// Splits the loop with the lowest estimated time across threads. Splitting a reduced loop costs
  /// a set of totals per thread.
  void share_out(const Nest& nest, int threads) {
    const auto time = [&](int index) {
      const Loop& loop = nest[index];
      const Index longest = trip_count(nest) / loop.extent * ceil_div(loop.extent, threads);
      const double depth_penalty = index + 1 == count_of(nest) ? 1.5 : 1 + 0.01 * index;
      return static_cast<double>(longest) * depth_penalty +
             static_cast<double>(is_reduced_along(loop) ? 2 * total_entries_ * threads : 0);
    };
    const int cut = std::ranges::min(axis_range(0, count_of(nest)), {}, time);
    busy_ = busy_with(nest[cut].extent, threads);
    total_sets_ = is_reduced_along(nest[cut]) ? threads : 1;
    for (int thread = 0; thread < threads; ++thread) {
      const Interval piece = even_piece(nest[cut].extent, threads, thread);
      Share& share = shares_.emplace_back();
      share.outer = nest;
      share.outer[cut].extent = piece.size();
      share.columns = take_loop(share.outer);
      share.rows = take_loop(share.outer);
      for (const Index stride : nest[cut].strides) share.start.push_back(piece.begin * stride);
      // The padding avoids false sharing between threads.
      share.offsets.resize(share.start.size() + memory_alignment);
      share.registers.resize(code_.registers() + memory_alignment);
      share.gathered.resize(code_.operands + memory_alignment);
    }
  }

  void sweep(Share& share, const Context& context) const {
    const Index columns = share.columns.extent;
    if (columns == 0) return;
    std::fill_n(share.gathered.begin(), code_.operands, std::pair<const T*, Index>());
    for (int i = 0; i < count_of(code_.constants); ++i) {
      repeat(static_cast<T>(code_.constants[i]), code_.operands + i, share, context);
    }
    // Where possible, a block is a whole number of vectors.
    const Index row_group = max_lanes / std::gcd(columns, max_lanes);
    const Index fitting = std::max<Index>(block_entries_ / columns, 1);
    const Index block_rows = fitting >= row_group ? fitting / row_group * row_group : 1;
    for (Index trip = 0; trip < trip_count(share.outer); ++trip) {
      for (int tensor = 0; tensor < count_of(share.start); ++tensor) {
        share.offsets[tensor] = share.start[tensor] + offset_at(share.outer, tensor, trip);
      }
      for (Index row = 0; row < share.rows.extent; row += block_rows) {
        for (Index column = 0; column < columns; column += block_entries_) {
          run_block(share, context, {row, std::min(row + block_rows, share.rows.extent)},
                    {column, std::min(column + block_entries_, columns)});
        }
      }
    }
  }

  /// True if the block broadcasts one row that a bit mask can index.
  static bool repeats_row(const Block& block) {
    return block.row_stride == 0 && block.column_stride == 1 && block.columns >= max_lanes &&
           std::has_single_bit(static_cast<std::size_t>(block.columns));
  }

  void repeat(T value, int target, Share& share, const Context& context) const {
    T* vector = context.scratch + target * scratch_stride_;
    std::fill_n(vector, max_lanes, value);
    share.registers[target] = {vector, 0};
  }

  void run_block(Share& share, const Context& context, Interval rows, Interval columns) const {
    const Index count = rows.size() * columns.size();
    const auto block_of = [&](int tensor) {
      return Block{rows.size(), columns.size(), share.rows.strides[tensor],
                   share.columns.strides[tensor]};
    };
    const auto offset_of = [&](int tensor) {
      return share.offsets[tensor] + rows.begin * share.rows.strides[tensor] +
             columns.begin * share.columns.strides[tensor];
    };
    const auto is_direct = [&](int tensor) {
      return count % max_lanes == 0 && block_of(tensor).is_dense() && !is_streamed_[tensor] &&
             !converts(tensor);
    };

    for (int i = 0; i < code_.operands; ++i) {
      const T* source = context.at.template operand<T>(i) + (converts(i) ? 0 : offset_of(i));
      if (converts(i)) {
        T* dense = context.scratch + i * scratch_stride_;
        narrow_[i].widen(context.at.operands[i] + offset_of(i) * narrow_bytes, block_of(i),
                         reinterpret_cast<float*>(dense));
        share.registers[i] = {dense, -1};
      } else if (is_direct(i)) {
        share.registers[i] = {source, -1};
      } else if (repeats_row(block_of(i)) && is_argument_only_[i]) {
        share.registers[i] = {source, columns.size() - 1};
      } else if (block_of(i).is_one_entry()) {
        share.gathered[i] = {};
        repeat(*source, i, share, context);
      } else {
        T* dense = context.scratch + i * scratch_stride_;
        if (std::exchange(share.gathered[i], {source, count}) != std::pair(source, count)) {
          routines_.gather(source, block_of(i), dense);
        }
        share.registers[i] = {dense, -1};
      }
    }

    const int first = code_.first_instruction();
    int fetched = 0;
    for (int i = 0; i < count_of(loops_); ++i) {
      std::array<Stream, saves::max_arguments> arguments;
      std::ranges::transform(code_.instructions[i].arguments, arguments.begin(),
                             [&](int source) { return share.registers[source]; });
      const int result = writes_directly_[i];
      T* target = result != none && is_direct(code_.operands + result)
                      ? context.at.template result<T>(result) + offset_of(code_.operands + result)
                      : context.scratch + (first + scratch_of_[i]) * scratch_stride_;
      // Each instruction prefetches the next block of one tensor, so that memory does not idle
      // while the later instructions work in cache.
      while (fetched < count_of(share.start) && !is_direct(fetched)) ++fetched;
      const T* later = target;
      if (fetched < count_of(share.start)) {
        later =
            (fetched < code_.operands ? context.at.template operand<T>(fetched)
                                      : context.at.template result<T>(fetched - code_.operands)) +
            offset_of(fetched) + count;
        ++fetched;
      }
      loops_[i](arguments.data(), target, count, later);
      share.registers[first + i] = {target, -1};
    }

    for (int i = 0; i < count_of(totals_); ++i) {
      const int tensor = code_.operands + i;
      const T* values = dense_values(code_.results[i].source, count, share, context);
      if (!totals_[i].empty()) {
        routines_.reduce(values, block_of(tensor), code_.results[i].reduction,
                         context.totals + totals_[i].begin + offset_of(tensor));
      } else if (converts(tensor)) {
        narrow_[tensor].narrow(reinterpret_cast<const float*>(values), block_of(tensor),
                               context.at.results[i] + offset_of(tensor) * narrow_bytes);
      } else if (T* target = context.at.template result<T>(i) + offset_of(tensor);
                 is_streamed_[tensor] && block_of(tensor).is_dense()) {
        routines_.stream(values, target, count);
      } else if (target != values) {
        scatter(values, block_of(tensor), target);
      }
    }
  }

  /// A register's `count` entries, expanded first if the register is a broadcast vector.
  const T* dense_values(int source, Index count, const Share& share, const Context& context) const {
    const auto [data, mask] = share.registers[source];
    if (mask == 0) {
      T* dense = context.scratch + source * scratch_stride_;
      routines_.gather(dense, {1, count, 0, 0}, dense);
    }
    return static_cast<const T*>(data);
  }

  void scatter(const T* dense, Block block, T* target) const {
    if (block.is_dense()) block = {1, block.rows * block.columns, 0, 1};
    const auto [rows, columns, row_stride, column_stride] = block;
    if (column_stride == 1)
      return routines_.copy_rows(dense, columns, target, row_stride, rows, columns);
    for (Index row = 0; row < rows; ++row, dense += columns, target += row_stride) {
      for (Index i = 0; i < columns; ++i) target[i * column_stride] = dense[i];
    }
  }

  Fused::Code code_;
  std::vector<int> scratch_of_;
  Index block_entries_ =
      block_bytes / sizeof(T) / (count_of(code_.instructions) > short_code ? 2 : 1);
  /// Allows an overrun of one vector, and avoids cache set conflicts between blocks.
  Index scratch_stride_ = block_entries_ + 2 * max_lanes;
  std::vector<FormulaLoop> loops_;
  /// For each register, true unless it is a result.
  std::vector<bool> is_argument_only_;
  /// For each instruction, the result whose buffer it may write directly.
  std::vector<int> writes_directly_;
  /// For each result, the range of its totals within a set. Empty unless the result is reduced.
  std::vector<Interval> totals_;
  std::vector<int> large_results_;
  /// For each tensor, true if it is written with non-temporal stores.
  std::vector<bool> is_streamed_;
  /// Each tensor's conversion routines, which are null unless the tensor is narrow.
  std::vector<NarrowRoutines> narrow_;
  Index total_entries_ = 0;
  Index total_sets_ = 1;
  double busy_ = 1;
  std::vector<Share> shares_;
  BlockRoutines<T> routines_ = block_routines<T>();
};

}  // namespace

bool can_link_fused(const Call& slab) {
  return std::ranges::all_of(slab.results, [&](const Layout& result) {
    return volume(result.box) == volume(slab.loops) || result.is_dense(result.order());
  });
}

std::unique_ptr<Kernel> make_fused(const Call& call, int threads) {
  if (has_integer_tensor(call)) return make_integer_fused(call, threads);
  return make_typed<FusedKernel>(call, threads);
}

}  // namespace tilewise::cpu
