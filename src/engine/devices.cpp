#include "engine/devices.hpp"

#include "backend/cpu/cpu_backend.hpp"
#include "comm/gpu.hpp"
#include "device/toolkit.hpp"
#include "engine/self_check.hpp"

namespace tilewise {

Devices::Devices(const DeviceOptions& options)
    : options_(options),
      settings_{.tf32 = options.tf32, .allows_transforms = !options.exact_convolution},
      cpu_(make_cpu_backend(options.threads, options.exact_convolution ? Convolutions::exact
                                                                       : Convolutions::fastest)) {
  if (options.uses_gpu) gpu_backend_ = gpu::make_planning_backend(settings_);
}

void Devices::open(Communicator& ranks, int place_on_host, Notices& notices,
                   const gpu::Allocator& allocator) {
  using enum DeviceOptions::Transport;
  if (!options_.uses_gpu) return;
  ranks.together([&] {
    const gpu::Toolkit& toolkit = gpu::load_toolkit();
    driver_ = toolkit.open(place_on_host, allocator);
    const gpu::Card card = driver_->card();
    gpu::Compiler& compiler = compiler_.emplace(toolkit, card.architecture, notices);
    require_self_check(*driver_, compiler, notices);
    if (options_.tunes_convolutions) {
      tuner_.emplace(*driver_, notices, card.name + toolkit.version(gpu::Library::cudnn),
                     [&ranks](const std::string& own) {
                       std::string all;
                       ranks.collect(own, [&](std::string_view text) { all += text; });
                       return ranks.broadcast(all);
                     });
    }
    gpu_backend_ =
        gpu::make_backend(settings_, *driver_, compiler, notices, tuner_ ? &*tuner_ : nullptr);
  });

  std::string_view obstacle;
  // A rank that waited for its GPU, and so for NCCL, would not be progressing its MPI messages.
  if (ranks.size() > 1 && options_.uses_cpu) obstacle = "some layers are on the CPU";
  if (ranks_share_a_gpu(*driver_, ranks)) obstacle = "ranks share a GPU";
  if (!obstacle.empty() && options_.transport == nccl)
    reject("the GPUs' messages cannot go through NCCL, since {}. Do not ask for it.", obstacle);
  if (!obstacle.empty() && options_.transport == automatic)
    notices.add("the GPUs' messages go through the host and MPI, since {}", obstacle);
  is_staged_ = ranks.size() > 1 && (!obstacle.empty() || options_.transport == mpi);
  messages_ = (is_staged_ ? make_staged_communicator : make_direct_communicator)(*driver_, ranks);
  gpu_.emplace(*driver_, *messages_, !is_staged_, !is_staged_ && options_.uses_cuda_graphs);
}

std::string Devices::gpu_description() const {
  if (!driver_) return "";
  if (messages_->size() == 1) return driver_->card().name;
  return driver_->card().name + (is_staged_ ? " (MPI)" : " (NCCL)");
}

}  // namespace tilewise
