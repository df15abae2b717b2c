#pragma once

#include "lbann/model/strategy.hpp"

namespace tilewise {

/// Each layer's device. Input layers compute nothing, and count as on the GPU if another layer is.
std::vector<Device> assign_devices(const Experiment& experiment, const Wiring& wiring,
                                   const Placement& placement, Notices& notices);

/// The type in which a layer's products read floats.
DType storage_of(const proto::Layer& layer, const Placement& placement);

}  // namespace tilewise
