#include <functional>

#include "backend/cpu/gemm.hpp"
#include "backend/cpu/kernels.hpp"
#include "backend/cpu/parallel.hpp"
#include "backend/matrices.hpp"
#include "backend/nest.hpp"

namespace tilewise::cpu {
namespace {

using namespace matrices;

template <class T> class ContractKernel final : public Kernel {
 public:
  ContractKernel(const Call& call, int threads) {
    const auto [sizes, batches] = as_products(call);
    batches_ = batches;
    const auto strides_of = [&](int tensor) {
      return MatrixStrides{sizes[sides[tensor][0]].strides[tensor],
                           sizes[sides[tensor][1]].strides[tensor]};
    };
    gemm_ = {sizes[rows].extent, sizes[columns].extent, sizes[depth].extent,
             strides_of(a),      strides_of(b),         strides_of(c)};
    // Parallelize over the batch if it divides evenly enough, and otherwise within each product.
    const Index products = trip_count(batches_);
    const bool is_balanced =
        1.25 * busy_with(products, threads) >= busy_with_gemm(gemm_, threads) && products > 1;
    threads_ = is_balanced ? threads_for(volume(call.loops) / 8, threads) : 1;
    // Split-K, since splitting a small result would have each thread pack most of both operands.
    const bool is_deep =
        gemm_.k >= 256 * Index{threads} && gemm_.k >= std::max(gemm_.m, gemm_.n) * threads;
    const Layout& result = call.results[0];
    if (std::is_same_v<T, float> && products == 1 && is_deep && result.is_dense(result.order()))
      sharers_ = threads_for(volume(call.loops) / 8, threads);
    busy_ = sharers_ > 1
                ? sharers_
                : (threads_ > 1 ? busy_with(products, threads_) : busy_with_gemm(gemm_, threads));
  }

  double busy_threads() const override { return busy_; }

  Index workspace_bytes() const override {
    return (sharers_ - 1) * term_pitch() * Index{sizeof(T)};
  }

  void run(const Addresses& at) override {
    if (sharers_ > 1) return share_sum(at);
    parallel_for(threads_, trip_count(batches_), [&](Index i) {
      gemm(gemm_, at.operand<T>(a) + offset_at(batches_, a, i),
           at.operand<T>(b) + offset_at(batches_, b, i),
           at.result<T>() + offset_at(batches_, c, i));
    });
  }

 private:
  Index term_pitch() const { return round_up(gemm_.m * gemm_.n, memory_alignment); }

  void share_sum(const Addresses& at) const {
    auto* terms = reinterpret_cast<float*>(at.workspace);
    on_threads(sharers_, [&](int thread) {
      const Interval steps = even_piece(gemm_.k, sharers_, thread);
      Gemm part = gemm_;
      part.k = steps.size();
      gemm(part, at.operand<float>(a) + steps.begin * part.a.column,
           at.operand<float>(b) + steps.begin * part.b.row,
           thread == 0 ? at.result<float>() : terms + (thread - 1) * term_pitch());
    });
    add_terms(sharers_, terms, sharers_ - 1, term_pitch(),
              {at.result<float>(), static_cast<std::size_t>(gemm_.m * gemm_.n)});
  }

  Nest batches_;
  Gemm gemm_;
  int threads_;
  /// The number of threads that the K axis is split over.
  int sharers_ = 1;
  double busy_;
};

}  // namespace

bool can_link_contract(const Call& slab) {
  const Contract::Labels& labels = op_of<Contract>(slab).labels;
  for (const int tensor : {a, b, c}) {
    const Layout& layout = slab.layout(tensor);
    const Axes axes = significant(layout.order(), layout.shape());
    if (axes.empty() || layout.strides[axes.back()] != 1) return false;
    for (int i = 0; i + 1 < count_of(axes); ++i) {
      const int group = group_of(labels, labels[tensor][axes[i]]);
      const int inner = axes[i + 1];
      const bool has_gaps =
          layout.strides[axes[i]] != layout.strides[inner] * layout.box[inner].size();
      if (has_gaps && group != batch && group == group_of(labels, labels[tensor][inner]))
        return false;
    }
  }
  return true;
}

std::unique_ptr<Kernel> make_contract(const Call& call, int threads) {
  return make_typed<ContractKernel>(call, threads);
}

}  // namespace tilewise::cpu
