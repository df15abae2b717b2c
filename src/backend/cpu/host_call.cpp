#include "ops/host_call.hpp"

#include "backend/cpu/kernels.hpp"

namespace tilewise::cpu {
namespace {

class HostKernel final : public Kernel {
 public:
  explicit HostKernel(Call call) : call_(std::move(call)) {}

  void run(const Addresses& at) override {
    const auto view = [](const Layout& layout, const std::byte* data) {
      return HostTensor{{layout.dtype, layout.shape()}, const_cast<std::byte*>(data)};
    };
    std::vector<HostTensor> operands;
    std::ranges::transform(call_.operands, at.operands, std::back_inserter(operands), view);
    dynamic_cast<const HostCall&>(*call_.op).run(operands, view(call_.results[0], at.results[0]));
  }

 private:
  Call call_;
};

}  // namespace

std::unique_ptr<Kernel> make_host_call(const Call& call, int /*threads*/) {
  return std::make_unique<HostKernel>(call);
}

}  // namespace tilewise::cpu
