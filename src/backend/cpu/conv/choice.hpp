#pragma once

#include "backend/cpu/cpu_backend.hpp"
#include "backend/cpu/kernels.hpp"

namespace tilewise::cpu {

// The algorithm depends only on global shapes, so all ranks agree on its formats.

Formats conv_formats(const FormatQuery& query, Convolutions allowed);
std::unique_ptr<Kernel> make_conv(const Call& call, int threads, Convolutions allowed);
/// Null where a float algorithm is quicker.
std::unique_ptr<Kernel> make_conv_in_bfloat16(const Call& call, Convolutions allowed);
bool can_link_conv(const Call& slab, Convolutions allowed);
double conv_work(const Call& call, Convolutions allowed);

}  // namespace tilewise::cpu
