#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <string>

#include "base/dtype.hpp"
#include "base/shape.hpp"

namespace tilewise::emulator {

// A stand-in for a GPU, which tests preload in place of CUDA's libraries. It follows their manuals
// as strictly as it can: the host cannot touch its memory, and work runs as late, or on other
// streams as early, as the order of streams and events allows. It shows nothing about speed or real
// hardware.

/// Ends the process, for a use of CUDA that would give no error but a wrong result.
void require(bool holds, std::string_view what);

/// An environment variable TILEWISE_EMULATED_`name`.
Index setting(const std::string& name, Index otherwise);
/// The counts go to the file that TILEWISE_EMULATED_COUNTS names, when the process ends.
void count(const std::string& what);

/// The host's address of `bytes` bytes of the GPU's memory, which must lie in one allocation.
std::byte* reveal(const void* address, Index bytes);
/// The same with no check, for an address that may be unused.
std::byte* reveal(const void* address);

void enqueue(cudaStream_t stream, std::function<void()> work);

double read(const std::byte* tensor, DType dtype, Index entry);
void write(std::byte* tensor, DType dtype, Index entry, double value);
/// Keeps the 10 bits of a float's fraction that tensor cores read.
double as_tf32(double value);

}  // namespace tilewise::emulator
