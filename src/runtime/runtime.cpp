#include "runtime/runtime.hpp"

namespace tilewise {

Runtime::Runtime(const Backends& devices, Communicator& ranks, const Gpu* card)
    : backends(devices),
      communicator(ranks),
      gpu(card),
      staging(card == nullptr ? nullptr : std::make_unique<InputStaging>(card->driver)),
      variables(devices, card == nullptr ? nullptr : &card->driver, ranks.rank()) {}

PerDevice<std::byte*> Runtime::arenas(const PerDevice<Index>& bytes) {
  for (const Device device : all_devices) {
    if (backends[device] == nullptr || (arenas_[device] && bytes[device] <= arena_bytes_[device]))
      continue;
    ++arena_generation_;
    arenas_[device].reset();
    arenas_[device] = backends[device]->allocate(bytes[device]);
    arena_bytes_[device] = bytes[device];
  }
  return {arenas_.cpu.get(), arenas_.gpu.get()};
}

void Runtime::release() {
  variables.clear();
  arenas_ = {};
  arena_bytes_ = {};
  trace = nullptr;
  profile = nullptr;
}

Index Runtime::bytes() const {
  return arena_bytes_.cpu + arena_bytes_.gpu + (staging ? staging->bytes() : 0) + variables.bytes();
}

std::vector<double> Runtime::read(const std::string& name, Interval range) {
  // A failure of the GPU should show here, and not leave the other ranks waiting for this one.
  if (gpu != nullptr) gpu->driver.finish();
  std::vector<double> values = variables.share(name, range);
  communicator.combine_all(values, Reduction::sum);
  return values;
}

Array Runtime::read(const std::string& name) {
  const Shape& shape = variables.shape(name);
  return {shape, read(name, {0, entries(shape)})};
}

}  // namespace tilewise
