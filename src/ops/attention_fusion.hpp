#pragma once

#include "ir/graph.hpp"

namespace tilewise {

/// If a contraction of floats on the CPU is the last product of attention, returns the same tensor
/// from the `Attention` primitive. Otherwise returns `product`.
///
/// Before the softmax there may be scales, biases, masks and reshapes of the batch axes. After it
/// there may be dropout. Neither is rounded to a narrow type any more. The old nodes stay for any
/// other readers.
Value fuse_attention(Value product);

}  // namespace tilewise
