#pragma once

#include <cstdint>
#include <optional>

#include "device/driver.hpp"

namespace tilewise {

/// Which devices a rank computes on, and how.
struct DeviceOptions {
  /// How messages travel between GPUs. `automatic` is NCCL wherever that can work.
  enum class Transport : std::uint8_t { automatic, nccl, mpi };

  int threads = 1;
  bool uses_cpu = true;
  bool uses_gpu = false;
  gpu::Tf32 tf32;
  /// Rules out Winograd and FFT convolutions.
  bool exact_convolution = false;
  /// Times cuDNN's engines. All ranks must then compile their functions together.
  bool tunes_convolutions = false;
  bool uses_cuda_graphs = true;
  Transport transport = Transport::automatic;

  bool operator==(const DeviceOptions&) const = default;
};

}  // namespace tilewise
