// Conversions and elementwise passes that involve integers, which are seldom the bulk of the work.

#include "scalar/integers.hpp"

#include "backend/cpu/kernels.hpp"
#include "backend/cpu/parallel.hpp"
#include "backend/nest.hpp"
#include "ops/fused.hpp"

namespace tilewise::cpu {
namespace {

/// A call's iterations, as chunks of its innermost loop.
class Chunks {
 public:
  static constexpr Index length = 512;

  Chunks(const Shape& shape, const std::vector<Layout>& tensors)
      : outer_(make_nest(shape, largest_of(tensors).order(), tensors)), row_(take_loop(outer_)) {}

  Index count() const { return trip_count(outer_) * per_row(); }
  Index size(Index chunk) const { return std::min(length, row_.extent - column(chunk)); }
  Index stride(int tensor) const { return row_.strides[tensor]; }
  Index start(Index chunk, int tensor) const {
    return offset_at(outer_, tensor, chunk / per_row()) + column(chunk) * stride(tensor);
  }

 private:
  static const Layout& largest_of(const std::vector<Layout>& tensors) {
    return *std::ranges::max_element(tensors, {},
                                     [](const Layout& each) { return volume(each.box); });
  }

  Index per_row() const { return ceil_div(row_.extent, length); }
  Index column(Index chunk) const { return chunk % per_row() * length; }

  Nest outer_;
  Loop row_;
};

template <class From, class To>
void convert_run(const std::byte* source, Index read, std::byte* target, Index write, Index count) {
  const auto* from = reinterpret_cast<const From*>(source);
  auto* to = reinterpret_cast<To*>(target);
  for (Index i = 0; i < count; ++i) to[i * write] = converted<To>(from[i * read]);
}

class ConversionKernel final : public Kernel {
 public:
  ConversionKernel(const Call& call, int threads)
      : chunks_(call.results[0].shape(), joined(call.operands, call.results)),
        from_(call.operands[0].dtype),
        to_(call.results[0].dtype),
        threads_(threads_for(volume(call.results[0].box), threads)) {
    with_any_type(from_, [&]<class From>() {
      with_any_type(to_, [&]<class To>() { convert_ = convert_run<From, To>; });
    });
  }

  double busy_threads() const override { return busy_with(chunks_.count(), threads_); }

  void run(const Addresses& at) override {
    parallel_for(threads_, chunks_.count(), [&](Index chunk) {
      convert_(at.operands[0] + chunks_.start(chunk, 0) * size_of(from_), chunks_.stride(0),
               at.results[0] + chunks_.start(chunk, 1) * size_of(to_), chunks_.stride(1),
               chunks_.size(chunk));
    });
  }

 private:
  Chunks chunks_;
  DType from_;
  DType to_;
  int threads_;
  decltype(&convert_run<Index, Index>) convert_ = nullptr;
};

/// Each thread has a chunk of each register, and then its own totals of each reduced result.
class IntegerFusedKernel final : public Kernel {
 public:
  IntegerFusedKernel(const Call& call, int threads)
      : code_(op_of<Fused>(call).code),
        chunks_(shape_of(call.loops), joined(call.operands, call.results)),
        own_entries_(code_.registers() * Chunks::length) {
    for (const Layout& result : call.results) {
      const Index size = volume(result.box) < volume(call.loops) ? volume(result.box) : 0;
      totals_.push_back({own_entries_, own_entries_ + size});
      own_entries_ += size;
    }
    threads_ = threads_for(volume(call.loops) - threads * own_entries_, threads);
  }

  Index workspace_bytes() const override { return threads_ * own_entries_ * Index{sizeof(Index)}; }

  double busy_threads() const override { return busy_with(chunks_.count(), threads_); }

  void run(const Addresses& at) override {
    auto* const all = reinterpret_cast<Index*>(at.workspace);
    on_threads(threads_, [&](int thread) {
      Index* const own = all + thread * own_entries_;
      for (int i = 0; i < count_of(code_.constants); ++i) {
        std::fill_n(own + (code_.operands + i) * Chunks::length, Chunks::length,
                    converted<Index>(code_.constants[i]));
      }
      for (int i = 0; i < count_of(totals_); ++i) {
        std::fill_n(own + totals_[i].begin, totals_[i].size(),
                    converted<Index>(identity_of(code_.results[i].reduction)));
      }
      const Interval share = even_piece(chunks_.count(), threads_, thread);
      for (Index chunk = share.begin; chunk < share.end; ++chunk) run_chunk(at, chunk, own);
    });
    for (int i = 0; i < count_of(totals_); ++i) {
      Index* const totals = all + totals_[i].begin;
      for (int thread = 1; thread < threads_; ++thread)
        reduce(i, totals + thread * own_entries_, totals_[i].size(), totals, 1);
      std::copy_n(totals, totals_[i].size(), at.result<Index>(i));
    }
  }

 private:
  void run_chunk(const Addresses& at, Index chunk, Index* own) const {
    const Index count = chunks_.size(chunk);
    const auto entries_of = [&](int source) { return own + source * Chunks::length; };
    for (int i = 0; i < code_.operands; ++i) {
      const Index* const source = at.operand<Index>(i) + chunks_.start(chunk, i);
      for (Index j = 0, step = chunks_.stride(i); j < count; ++j)
        entries_of(i)[j] = source[j * step];
    }
    for (int target = code_.first_instruction();
         const Fused::Instruction& each : code_.instructions) {
      std::array<const Index*, saves::max_inputs> arguments{};
      std::ranges::transform(each.arguments, arguments.begin(), entries_of);
      each.formula.evaluate(arguments.data(), count, entries_of(target++));
    }
    for (int i = 0; i < count_of(totals_); ++i) {
      const Index* const values = entries_of(code_.results[i].source);
      const Index start = chunks_.start(chunk, code_.operands + i);
      const Index step = chunks_.stride(code_.operands + i);
      if (totals_[i].empty()) {
        for (Index j = 0; j < count; ++j) at.result<Index>(i)[start + j * step] = values[j];
      } else {
        reduce(i, values, count, own + totals_[i].begin + start, step);
      }
    }
  }

  void reduce(int result, const Index* terms, Index count, Index* totals, Index step) const {
    const Reduction reduction = code_.results[result].reduction;
    for (Index j = 0; j < count; ++j)
      totals[j * step] = Index(combine(reduction, Integer(totals[j * step]), Integer(terms[j])));
  }

  Fused::Code code_;
  Chunks chunks_;
  Index own_entries_;
  /// For each result, its totals among a thread's entries. Empty unless it is reduced.
  std::vector<Interval> totals_;
  int threads_;
};

}  // namespace

std::unique_ptr<Kernel> make_integer_copy(const Call& call, int threads) {
  return std::make_unique<ConversionKernel>(call, threads);
}

std::unique_ptr<Kernel> make_integer_fused(const Call& call, int threads) {
  return std::make_unique<IntegerFusedKernel>(call, threads);
}

}  // namespace tilewise::cpu
