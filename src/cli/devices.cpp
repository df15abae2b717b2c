#include "cli/devices.hpp"

#include "backend/cpu/cpu_backend.hpp"
#include "comm/gpu.hpp"
#include "device/toolkit.hpp"

namespace tilewise {

Devices::Devices(const Options& options, const Model& model, int threads, Notices& notices)
    : options_(options),
      model_(model),
      notices_(notices),
      settings_{.allows_tf32 = options.precision == "tf32",
                .allows_transforms = !options.exact_convolution},
      cpu_(make_cpu_backend(
          threads, options.exact_convolution ? Convolutions::exact : Convolutions::fastest)) {
  if (settings_.allows_tf32 && model.uses(Device::cpu))
    notices.add("a CPU has no tf32, so layers on it compute in fp32");
  if (model.uses(Device::gpu)) {
    gpu_backend_ = gpu::make_planning_backend(settings_);
    return;
  }
  for (const auto& [is_set, flag] : {std::pair(options.gpu_messages.has_value(), "--gpu-messages"),
                                     {options.no_gpu_graphs, "--no-gpu-graphs"},
                                     {!options.architectures.empty(), "--compile-for"}}) {
    if (is_set) notices.add("{} has no effect, since no layer is on a GPU", flag);
  }
}

void Devices::open(Communicator& ranks, int place_on_host) {
  if (!model_.uses(Device::gpu)) return;
  const gpu::Toolkit& toolkit = gpu::load_toolkit();
  driver_ = toolkit.open(place_on_host);
  compiler_.emplace(toolkit, driver_->card().architecture, gpu::default_cache(), notices_);
  gpu_backend_ = gpu::make_backend(settings_, *driver_, *compiler_, notices_);

  std::string_view obstacle;
  // A rank that waited for its GPU, and so for NCCL, would not be moving its MPI messages along.
  if (ranks.size() > 1 && model_.uses(Device::cpu)) obstacle = "some layers are on the CPU";
  if (ranks_share_a_gpu(*driver_, ranks)) obstacle = "ranks share a GPU";
  if (!obstacle.empty() && options_.gpu_messages == "nccl")
    reject("--gpu-messages=nccl cannot work, since {}. Leave the flag out.", obstacle);
  if (!obstacle.empty() && !options_.gpu_messages)
    notices_.add("the GPUs' messages go through the host and MPI, since {}", obstacle);
  is_staged_ = ranks.size() > 1 && (!obstacle.empty() || options_.gpu_messages == "mpi");
  messages_ = (is_staged_ ? make_staged_communicator : make_direct_communicator)(*driver_, ranks);
  gpu_.emplace(*driver_, *messages_, !is_staged_ && !options_.no_gpu_graphs);
}

std::string Devices::summary() const {
  std::string text;
  if (driver_) text += "  GPU: " + driver_->card().name;
  if (driver_ && messages_->size() > 1) text += is_staged_ ? " (MPI)" : " (NCCL)";
  if (options_.precision) text += "  Precision: " + *options_.precision;
  return text;
}

}  // namespace tilewise
