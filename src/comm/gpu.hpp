#pragma once

#include "comm/communicator.hpp"
#include "device/driver.hpp"

namespace tilewise {

// Communicators for messages whose bytes are on a GPU. `start` and `wait` take effect in the order
// of its compute stream. Both keep references to their arguments.

/// From GPU to GPU on a stream of their own, without the host. No two ranks may share a GPU.
std::unique_ptr<Communicator> make_direct_communicator(gpu::Driver& driver, Communicator& host);
/// Through pinned memory and the host's communicator.
std::unique_ptr<Communicator> make_staged_communicator(gpu::Driver& driver, Communicator& host);

/// All ranks call this together.
bool ranks_share_a_gpu(const gpu::Driver& driver, Communicator& host);

}  // namespace tilewise
