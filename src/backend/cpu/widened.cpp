#include "backend/cpu/kernels.hpp"
#include "ops/convert.hpp"

namespace tilewise::cpu {
namespace {

class WidenedKernel final : public Kernel {
 public:
  WidenedKernel(const Call& call, const SlabCompiler& compile, int threads) {
    Call wide = call;
    for (int tensor = 0; tensor < call.tensors(); ++tensor) {
      const Layout& stored = call.layout(tensor);
      if (!is_narrow(stored.dtype)) continue;
      const Layout& copy = wide.layout(tensor) =
          Layout::dense(DType::f32, stored.box, stored.order());
      if (copy.bytes() == 0) continue;
      const bool writes = call.writes(tensor);
      const Type type{DType::f32, stored.shape()};
      const Call conversion{std::make_shared<Copy>(),
                            {{type}, {type}},
                            {writes ? copy : stored},
                            {writes ? stored : copy},
                            stored.box};
      (writes ? results_ : operands_)
          .push_back({tensor - (writes ? count_of(call.operands) : 0), copy_bytes_,
                      make_copy(conversion, threads)});
      copy_bytes_ += round_up(copy.bytes(), memory_alignment);
    }
    kernel_ = compile(wide);
  }

  Index workspace_bytes() const override {
    Index most = kernel_->workspace_bytes();
    for (const auto* side : {&operands_, &results_}) {
      for (const Conversion& each : *side) most = std::max(most, each.kernel->workspace_bytes());
    }
    return copy_bytes_ + most;
  }

  double busy_threads() const override { return kernel_->busy_threads(); }

  void run(const Addresses& at) override {
    wide_ = at;
    one_.workspace = wide_.workspace = at.workspace + copy_bytes_;
    for (const auto& [index, offset, kernel] : operands_) {
      one_.operands[0] = at.operands[index];
      one_.results[0] = wide_.operands[index] = at.workspace + offset;
      kernel->run(one_);
    }
    for (const Conversion& each : results_) wide_.results[each.index] = at.workspace + each.offset;
    kernel_->run(wide_);
    for (const auto& [index, offset, kernel] : results_) {
      one_.operands[0] = wide_.results[index];
      one_.results[0] = at.results[index];
      kernel->run(one_);
    }
  }

 private:
  struct Conversion {
    int index;
    /// The offset of the float copy in the workspace.
    Index offset;
    std::unique_ptr<Kernel> kernel;
  };

  std::vector<Conversion> operands_;
  std::vector<Conversion> results_;
  Index copy_bytes_ = 0;
  std::unique_ptr<Kernel> kernel_;
  Addresses wide_;
  Addresses one_{{nullptr}, {nullptr}};
};

}  // namespace

std::unique_ptr<Kernel> make_widened(const Call& call, const SlabCompiler& compile, int threads) {
  if (!has_narrow_tensor(call)) return compile(call);
  return std::make_unique<WidenedKernel>(call, compile, threads);
}

}  // namespace tilewise::cpu
