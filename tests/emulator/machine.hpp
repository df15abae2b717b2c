#pragma once

#include <cuda.h>

#include <cstddef>
#include <functional>
#include <mutex>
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
/// True if TILEWISE_EMULATED_FAULT names this planted fault.
bool has_fault(std::string_view name);
/// The counts go to the file that TILEWISE_EMULATED_COUNTS names, when the process ends.
void count(const std::string& what);

/// The host's address of `bytes` bytes of the GPU's memory, which must lie in one allocation.
std::byte* reveal(const void* address, Index bytes);
/// The same with no check, for an address that may be unused.
std::byte* reveal(const void* address);

/// Guards all streams and allocations. Work runs under it.
std::unique_lock<std::recursive_mutex> lock_machine();

/// The calling thread's stack of contexts, each as its GPU's index.
std::vector<int>& contexts();
/// The thread must have a context.
int current_gpu();
/// The GPU whose memory has this address, or -1.
int gpu_of(const void* address);

/// The stream must be of the current GPU.
void enqueue(CUstream stream, std::function<void()> work);
/// The stream stalls for as long as `attempt` returns false.
void enqueue_until(CUstream stream, std::function<bool()> attempt);
bool is_capturing();
/// Runs all work that is not stalled.
void run_all_streams();

double read(const std::byte* tensor, DType dtype, Index entry);
void write(std::byte* tensor, DType dtype, Index entry, double value);
/// Keeps the 10 bits of a float's fraction that tensor cores read.
double as_tf32(double value);

/// Waits for the work on a stream, and counts no wait.
CUresult drain(CUstream stream);

}  // namespace tilewise::emulator
