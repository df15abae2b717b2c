#include "ops/scan.hpp"

#include "backend/cpu/axis_walk.hpp"
#include "backend/cpu/kernels.hpp"

namespace tilewise::cpu {
namespace {

template <class T> class ScanKernel final : public Kernel {
 public:
  ScanKernel(const Call& call, int threads)
      : op_(std::dynamic_pointer_cast<const PrefixScan>(call.op)),
        walk_(call.operands[0], call.results[0], op_->axis, threads),
        length_(call.types.result()[op_->axis]),
        read_(call.operands[0].strides[op_->axis]),
        write_(call.results[0].strides[op_->axis]) {}

  void run(const Addresses& at) override {
    using Total = std::conditional_t<is_float<T>, double, Index>;
    using V = std::conditional_t<is_float<T>, double, Integer>;
    const ScanKind kind = op_->kind;
    walk_([&](Index source, Index target, Index lines) {
      std::array<Total, AxisWalk::most_lines> totals;
      for (Index step = 0; step < length_; ++step) {
        const Index place = op_->reverses ? length_ - 1 - step : step;
        const T* const x = at.operand<T>() + source + place * read_;
        T* const y = at.result<T>() + target + place * write_;
        for (Index i = 0; i < lines; ++i) {
          totals[i] = step == 0 ? x[i] : Total(scan_step(kind, V(totals[i]), V(x[i])));
          y[i] = static_cast<T>(totals[i]);
        }
      }
    });
  }

 private:
  std::shared_ptr<const PrefixScan> op_;
  AxisWalk walk_;
  Index length_;
  Index read_;
  Index write_;
};

}  // namespace

std::unique_ptr<Kernel> make_scan(const Call& call, int threads) {
  return make_for_any_type<ScanKernel>(call, threads);
}

}  // namespace tilewise::cpu
