#pragma once

#include <memory>
#include <source_location>

#include "cuda/loader.hpp"

namespace tilewise::cuda {

// Throws unless the call succeeded. Every call into CUDA or its libraries goes through `check`.

void check(CUresult status, std::source_location where = std::source_location::current());
void check(cublasStatus_t status, std::source_location where = std::source_location::current());
void check(cudnnStatus_t status, std::source_location where = std::source_location::current());
void check(ncclResult_t status, std::source_location where = std::source_location::current());
void check(nvrtcResult status, std::source_location where = std::source_location::current());

std::string describe(CUresult status);
[[noreturn]] void reject_full_gpu(gpu::Library library);

/// Prints a failure in a destructor, unless an earlier exception is propagating.
void report_late(const std::exception& failure) noexcept;

/// Wraps a pointer handle in a `shared_ptr` that calls `destroy`.
template <class Handle, class Destroy> auto own(Handle handle, Destroy destroy) {
  return std::shared_ptr<std::remove_pointer_t<Handle>>(
      handle, [destroy = std::move(destroy)](Handle owned) {
        try {
          check(destroy(owned));
        } catch (const std::exception& failure) {
          report_late(failure);
        }
      });
}

template <class Handle> using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

}  // namespace tilewise::cuda
