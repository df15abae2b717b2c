#pragma once

namespace tilewise {

/// Runs about a millisecond of fused multiply-adds in registers, and returns their float
/// operations.
double run_multiply_adds();

}  // namespace tilewise
