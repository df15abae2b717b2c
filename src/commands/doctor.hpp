#pragma once

#include <optional>

#include "base/device.hpp"
#include "train/console.hpp"

namespace tilewise {

/// Prints what a bug report needs, and runs the self-checks of one device, or else of all that the
/// host has. Throws at the end if any has failed.
void doctor(std::optional<Device> device, int ranks, Console& console);

}  // namespace tilewise
