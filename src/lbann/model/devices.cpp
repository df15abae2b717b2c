#include "lbann/model/devices.hpp"

#include <algorithm>

namespace tilewise {
namespace {

/// What a layer says, or else what its first operator to name a device does.
std::optional<Device> named_device(const WiredLayer& layer, Notices& notices) {
  const std::string& name = layer.spec->device_allocation();
  std::optional<Device> device;
  if (name == "cpu" || name == "CPU") device = Device::cpu;
  if (name == "gpu" || name == "GPU") device = Device::gpu;
  if (!name.empty() && !device)
    reject("'{}' is not a device_allocation. Use \"cpu\" or \"gpu\".", name);
  for (const proto::Operator& op : layer.spec->operator_layer().ops()) {
    if (op.device_allocation() == proto::DEFAULT_DEVICE) continue;
    const Device own = op.device_allocation() == proto::GPU ? Device::gpu : Device::cpu;
    if (device.value_or(own) != own)
      notices.add("all operators of layer '{}' run on the layer's device", layer.name);
    device = device.value_or(own);
  }
  return device;
}

}  // namespace

std::vector<Device> assign_devices(const Experiment& experiment, const Wiring& wiring,
                                   const Placement& placement, Notices& notices) {
  std::optional<Device> forced = placement.device;
  if (!forced && experiment.root.model().disable_cuda()) {
    forced = Device::cpu;
    if (placement.default_device == Device::gpu)
      notices.add("--default-device has no effect, since the model has disable_cuda");
  }
  std::vector<Device> devices;
  for (const WiredLayer& layer : wiring.layers) {
    const auto named = in_context(layer.place, [&] { return named_device(layer, notices); });
    const Device own =
        layer.spec->has_input() ? Device::cpu : named.value_or(placement.default_device);
    devices.push_back(forced.value_or(own));
  }
  const bool uses_gpu = std::ranges::count(devices, Device::gpu) > 0;
  for (int i = 0; i < count_of(devices); ++i) {
    if (uses_gpu && wiring.layers[i].spec->has_input()) devices[i] = Device::gpu;
  }
  return devices;
}

DType storage_of(const proto::Layer& layer, const Placement& placement) {
  const DType own = parse_type(layer.datatype()).stored;
  return placement.storage.value_or(is_narrow(own) ? own : DType::f32);
}

}  // namespace tilewise
