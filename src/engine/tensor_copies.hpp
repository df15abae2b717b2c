#pragma once

#include "engine/function.hpp"

namespace tilewise {

// Copies between the caller's tensors, which must outlive the result, and a function's buffers.
// With a driver, those are on its GPU, and the copies are work on its compute stream.

Feeder feeder_for(const Tensors& views, gpu::Driver* driver);
OutputSink sink_for(const TensorView& target, gpu::Driver* driver);

}  // namespace tilewise
