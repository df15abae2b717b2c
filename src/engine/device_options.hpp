#pragma once

#include <cstdint>

namespace tilewise {

/// Which devices a rank computes on, and how.
struct DeviceOptions {
  /// How messages travel between GPUs. `automatic` is NCCL wherever that can work.
  enum class Transport : std::uint8_t { automatic, nccl, mpi };

  int threads = 1;
  bool uses_cpu = true;
  bool uses_gpu = false;
  bool allows_tf32 = false;
  /// Rules out Winograd and FFT convolutions.
  bool exact_convolution = false;
  bool uses_cuda_graphs = true;
  Transport transport = Transport::automatic;

  bool operator==(const DeviceOptions&) const = default;
};

}  // namespace tilewise
