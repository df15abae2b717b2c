#include "backend/cpu/kernels.hpp"
#include "backend/cpu/parallel.hpp"
#include "ops/hash.hpp"
#include "ops/sort.hpp"

namespace tilewise::cpu {
namespace {

/// Maps each line of contiguous doubles to a line of the same length.
class LineKernel final : public Kernel {
 public:
  using Function = std::function<void(std::span<const double>, std::span<double>)>;

  LineKernel(const Call& call, int threads, Function function)
      : function_(std::move(function)),
        length_(call.results[0].shape().back()),
        entries_(volume(call.results[0].box)),
        threads_(threads_for(16 * entries_, threads)) {}

  void run(const Addresses& at) override {
    parallel_for(threads_, entries_ / length_, [&](Index line) {
      function_(std::span(at.operand<double>() + line * length_, length_),
                std::span(at.result<double>() + line * length_, length_));
    });
  }

 private:
  Function function_;
  Index length_;
  Index entries_;
  int threads_;
};

}  // namespace

std::unique_ptr<Kernel> make_sort(const Call& call, int threads) {
  return std::make_unique<LineKernel>(call, threads, find_sorting_order);
}

std::unique_ptr<Kernel> make_hash(const Call& call, int threads) {
  return std::make_unique<LineKernel>(
      call, threads,
      [op = std::dynamic_pointer_cast<const Hash>(call.op)](std::span<const double> line,
                                                            std::span<double> result) {
        std::ranges::transform(line, result.begin(), [&](double entry) { return op->of(entry); });
      });
}

}  // namespace tilewise::cpu
