#include "planner/gpu_work.hpp"

#include "ops/conv.hpp"

namespace tilewise {

void GpuWork::add(const Program& program, const Backend& gpu, Index runs) {
  for (const Step& step : program.steps) {
    const auto* compute = std::get_if<steps::Compute>(&step.action);
    if (compute == nullptr || compute->call.device != Device::gpu) continue;
    const std::unique_ptr<Kernel> kernel =
        compute->chain ? gpu.compile(*compute->chain) : gpu.compile(compute->call);
    Index own = bytes_of(step.writes) + kernel->reread_bytes();
    for (auto tile = step.reads.begin(); tile != step.reads.end(); ++tile) {
      if (std::find(step.reads.begin(), tile, *tile) == tile) own += tile->layout.bytes();
    }
    launches += runs * kernel->launches();
    bytes += runs * own;
    if (dynamic_cast<const Conv*>(compute->call.op.get()) != nullptr)
      convolution_bytes += runs * own;
  }
}

}  // namespace tilewise
