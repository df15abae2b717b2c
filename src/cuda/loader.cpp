#include "cuda/loader.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>

namespace tilewise::cuda {
namespace {

/// The newest first.
std::vector<std::string> file_names(gpu::Library library) {
  switch (library) {
    case gpu::Library::driver: return {"libcuda.so.1"};
    case gpu::Library::nvrtc: return {"libnvrtc.so.13", "libnvrtc.so.12"};
    case gpu::Library::cublas: return {"libcublas.so.13", "libcublas.so.12"};
    case gpu::Library::cudnn: return {"libcudnn.so.9"};
    default: return {"libnccl.so.2"};
  }
}

bool is_loaded(const std::string& name) {
  return dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD) != nullptr;
}

/// True if the process has begun with CUDA 12, or if the driver runs no later one.
bool needs_cuda_12() {
  if (is_loaded("libcudart.so.12") || is_loaded("libcublas.so.12")) return true;
  int version = 0;
  return is_loaded("libcuda.so.1") && TW_DRIVER(cuDriverGetVersion)(&version) == CUDA_SUCCESS &&
         version < 13000;
}

void* open_library(gpu::Library library) {
  std::vector<std::string> names = file_names(library);
  if (names.size() > 1 && needs_cuda_12()) names = {names.back()};
  std::ranges::stable_partition(names, is_loaded);
  for (const std::string& name : names) {
    if (void* handle = dlopen(name.c_str(), RTLD_NOW)) return handle;
  }
  if (library == gpu::Library::driver)
    reject(
        "there is no GPU: this host has no NVIDIA driver. Install it, run on a node with a GPU, or "
        "pass --device=cpu.");
  reject("cannot load {} ({}): {}. Add its folder to LD_LIBRARY_PATH, or pass --device=cpu.",
         name_of(library), fmt::join(names, " or "), dlerror());
}

}  // namespace

void* find_function(gpu::Library library, const char* name) {
  // As in a linked program, a preloaded tool or the program's own library comes first.
  void* function = dlsym(RTLD_DEFAULT, name);
  if (function == nullptr) function = dlsym(open_library(library), name);
  if (function == nullptr)
    reject("this host's {} is too old: it lacks {}. Update it.", name_of(library), name);
  return function;
}

std::string file_of(const void* function) {
  Dl_info library{};
  dladdr(function, &library);
  return std::filesystem::weakly_canonical(library.dli_fname);
}

}  // namespace tilewise::cuda
