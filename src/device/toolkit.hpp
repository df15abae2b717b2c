#pragma once

#include "device/driver.hpp"

namespace tilewise::gpu {

/// Loads the CUDA plug-in, so that the program itself needs no CUDA library to start. Throws if the
/// build lacks it.
const Toolkit& load_toolkit();

/// These throw `InputError` if out of memory.
Memory allocate(Driver& driver, Index bytes);
Memory allocate_pinned(Driver& driver, Index bytes);

}  // namespace tilewise::gpu
