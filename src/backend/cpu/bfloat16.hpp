#pragma once

#include "backend/backend.hpp"

/// Products of bfloat16 operands with the processor's own instructions for those, through oneDNN.
/// They sum in float.
namespace tilewise::cpu {

enum class Bfloat16 : std::uint8_t { none, vectors, tiles };

/// What this processor has for a call: AVX-512's dot products or AMX's tiles. `none` unless both
/// operands are in bfloat16.
Bfloat16 bfloat16_instructions(const Call& call);

// Each returns null if oneDNN has no tuned kernel for the call's layouts.
std::unique_ptr<Kernel> make_bfloat16_contract(const Call& call);
std::unique_ptr<Kernel> make_bfloat16_conv(const Call& call);

}  // namespace tilewise::cpu
