#pragma once

#include "backend/gpu/gpu_backend.hpp"
#include "engine/device_options.hpp"
#include "runtime/runtime.hpp"

namespace tilewise {

/// One rank's back ends, and its GPU if the options ask for one.
class Devices {
 public:
  /// The back ends can plan, but a GPU's cannot run anything until `open`.
  explicit Devices(const DeviceOptions& options);

  /// Opens the GPU if there is to be one, checks it, and connects it to the others. All ranks call
  /// this. It keeps references to `ranks` and `notices`.
  void open(Communicator& ranks, int place_on_host, Notices& notices,
            const gpu::Allocator& allocator);

  Backends backends() const { return {cpu_.get(), gpu_backend_.get()}; }
  const Gpu* gpu() const { return gpu_ ? &*gpu_ : nullptr; }
  /// The GPU's name and transport, or nothing.
  std::string gpu_description() const;

 private:
  DeviceOptions options_;
  gpu::Settings settings_;
  std::unique_ptr<Backend> cpu_;
  std::unique_ptr<gpu::Driver> driver_;
  std::optional<gpu::Compiler> compiler_;
  std::optional<gpu::Tuner> tuner_;
  std::unique_ptr<Backend> gpu_backend_;
  std::unique_ptr<Communicator> messages_;
  bool is_staged_ = false;
  std::optional<Gpu> gpu_;
};

}  // namespace tilewise
