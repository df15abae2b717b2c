#pragma once

#include <cublas_v2.h>
#include <cuda.h>
#include <cudnn.h>
#include <nccl.h>
#include <nvrtc.h>

#include "device/driver.hpp"

namespace tilewise::cuda {

// The plug-in links to none of CUDA's libraries. It uses those that the process has loaded already,
// such as PyTorch's, whether they are of CUDA 12 or 13. It calls the driver and not the runtime,
// whose interface differs between those.

/// Loads the library if need be. Throws `InputError` if the host lacks it.
void* find_function(gpu::Library library, const char* name);

/// The file that a function is in.
std::string file_of(const void* function);

// The headers' macros add suffixes such as _v2, so a name is expanded before it becomes text.
#define TW_TEXT(name) #name
#define TW_FIND(library, function)                                     \
  [] {                                                                 \
    static const auto found = reinterpret_cast<decltype(&(function))>( \
        find_function(gpu::Library::library, TW_TEXT(function)));      \
    return found;                                                      \
  }()
#define TW_DRIVER(function) TW_FIND(driver, function)
#define TW_NVRTC(function) TW_FIND(nvrtc, function)
#define TW_CUBLAS(function) TW_FIND(cublas, function)
#define TW_CUDNN(function) TW_FIND(cudnn, function)
#define TW_NCCL(function) TW_FIND(nccl, function)

}  // namespace tilewise::cuda
