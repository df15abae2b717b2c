#include "backend/cpu/copy.hpp"

#include <array>

#include "backend/cpu/kernels.hpp"
#include "backend/cpu/parallel.hpp"
#include "ops/fused.hpp"

namespace tilewise::cpu {
namespace {

constexpr int from = 0;
constexpr int to = 1;
constexpr Index block_bytes = 16384;

template <class From, class To> class CopyKernel final : public Kernel {
 public:
  CopyKernel(const Call& call, int threads) : copy_(call.operands[0], call.results[0], threads) {}
  double busy_threads() const override { return copy_.busy_threads(); }

  void run(const Addresses& at) override { copy_(at.operand<From>(), at.result<To>()); }

 private:
  StridedCopy<From, To> copy_;
};

/// A fused kernel converts between float and narrow types. Other types are converted via float.
std::unique_ptr<Kernel> make_narrow_copy(Call call, int threads) {
  if (has_integer_tensor(call) || call.operands[0].dtype == DType::f64 ||
      call.results[0].dtype == DType::f64) {
    return make_widened(call, std::bind(make_copy, std::placeholders::_1, threads), threads);
  }
  call.op = std::make_shared<Fused>(call.types.result(), Fused::Code{1, {}, {}, {{0}}});
  return make_fused(call, threads);
}

}  // namespace

template <class From, class To>
StridedCopy<From, To>::StridedCopy(const Layout& source, const Layout& target, int threads)
    : outer_(make_nest(target.shape(), target.order(), {source, target})),
      columns_(take_loop(outer_)),
      threads_(threads_for(volume(target.box), threads)) {
  const auto unit =
      std::ranges::find(outer_, 1, [](const Loop& loop) { return loop.strides[from]; });
  const bool transposes = unit != outer_.end();
  rows_ = take_loop(outer_, transposes ? static_cast<int>(unit - outer_.begin()) : -1);
  constexpr Index block = block_bytes / sizeof(To);
  constexpr Index side = 256 / sizeof(To);
  block_columns_ =
      std::min(columns_.extent, transposes ? block / std::min(rows_.extent, side) : block);
  block_rows_ = std::min(rows_.extent, block / block_columns_);
}

template <class From, class To>
void StridedCopy<From, To>::operator()(const From* source, To* target) const {
  const Index across = ceil_div(columns_.extent, block_columns_);
  const Index blocks = across * ceil_div(rows_.extent, block_rows_);
  parallel_for(threads_, trip_count(outer_) * blocks, [&](Index item) {
    const Index row = item % blocks / across * block_rows_;
    const Index column = item % across * block_columns_;
    const auto offset = [&](int tensor) {
      return offset_at(outer_, tensor, item / blocks) + row * rows_.strides[tensor] +
             column * columns_.strides[tensor];
    };
    copy_block(source + offset(from), target + offset(to),
               std::min(block_rows_, rows_.extent - row),
               std::min(block_columns_, columns_.extent - column));
  });
}

template <class From, class To> double StridedCopy<From, To>::busy_threads() const {
  const Index blocks =
      ceil_div(columns_.extent, block_columns_) * ceil_div(rows_.extent, block_rows_);
  return busy_with(trip_count(outer_) * blocks, threads_);
}

template <class From, class To>
void StridedCopy<From, To>::copy_block(const From* source, To* target, Index rows,
                                       Index columns) const {
  const Index read = columns_.strides[from];
  const Index write = columns_.strides[to];
  if constexpr (std::is_same_v<From, To>) {
    if (write == 1 && rows_.strides[from] == 1) {
      routines_.transpose(source, read, target, rows_.strides[to], columns, rows);
      return;
    }
    if (write == 1 && read == 1) {
      routines_.copy_rows(source, rows_.strides[from], target, rows_.strides[to], rows, columns);
      return;
    }
  }
  for (Index row = 0; row < rows; ++row) {
    const From* in = source + row * rows_.strides[from];
    To* out = target + row * rows_.strides[to];
#pragma omp simd
    for (Index i = 0; i < columns; ++i) out[i * write] = static_cast<To>(in[i * read]);
  }
}

template class StridedCopy<float, float>;
template class StridedCopy<double, double>;

std::unique_ptr<Kernel> make_copy(const Call& call, int threads) {
  if (has_narrow_tensor(call)) return make_narrow_copy(call, threads);
  if (has_integer_tensor(call)) return make_integer_copy(call, threads);
  if (is_large_permutation(call.operands[0], call.results[0])) return make_permute(call, threads);
  return with_type(call.operands[0].dtype, [&]<class From>() {
    return with_type(call.results[0].dtype, [&]<class To>() -> std::unique_ptr<Kernel> {
      return std::make_unique<CopyKernel<From, To>>(call, threads);
    });
  });
}

}  // namespace tilewise::cpu
