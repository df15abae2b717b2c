#pragma once

#include "device/driver.hpp"

namespace tilewise::gpu {

/// Loads the CUDA plug-in, so that the program itself needs no CUDA library to start. It rejects a
/// build or a host that lacks one.
const Toolkit& load_toolkit();

/// These reject a request that there is no room for.
Memory allocate(Driver& driver, Index bytes);
Memory allocate_pinned(Driver& driver, Index bytes);

}  // namespace tilewise::gpu
