#pragma once

#include "comm/communicator.hpp"
#include "device/driver.hpp"

namespace tilewise {

// Communicators for GPU buffers. `start` and `wait` are ordered on the compute stream. Both
// communicators keep references to their arguments.

/// Sends from GPU to GPU on a dedicated stream, bypassing the host. No two ranks may share a GPU.
std::unique_ptr<Communicator> make_direct_communicator(gpu::Driver& driver, Communicator& host);
/// Stages messages through pinned memory and the host's communicator.
std::unique_ptr<Communicator> make_staged_communicator(gpu::Driver& driver, Communicator& host);

/// Collective: all ranks must call this.
bool ranks_share_a_gpu(const gpu::Driver& driver, Communicator& host);

}  // namespace tilewise
