#include "device/toolkit.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>

#include "base/error.hpp"
#include "base/installation.hpp"
#include "base/text.hpp"

namespace tilewise::gpu {

const Toolkit& load_toolkit() {
  const std::filesystem::path plugin = own_library().replace_filename("libtilewise_cuda.so");
  if (!std::filesystem::exists(plugin)) {
    reject(
        "this build has no GPU back end. Build it again where the CUDA toolkit, cuDNN 9 and NCCL "
        "are installed, or pass --device=cpu.");
  }
  void* library = dlopen(plugin.c_str(), RTLD_NOW);
  void* entry = library == nullptr ? nullptr : dlsym(library, "tilewise_toolkit");
  if (entry == nullptr)
    reject("cannot load the GPU back end: {}. Install Tilewise again.", dlerror());
  return *reinterpret_cast<const Toolkit* (*)()>(entry)();
}

Memory allocate(Driver& driver, Index bytes) {
  if (Memory memory = driver.allocate(std::max<Index>(bytes, 1))) return memory;
  reject(
      "cannot allocate {} on the GPU ({}), which has {} free. Pass --memory-limit or "
      "--precision=bf16, use a smaller mini-batch, or split over more GPUs.",
      format_bytes(bytes), driver.card().name, format_bytes(driver.free_bytes()));
}

Memory allocate_pinned(Driver& driver, Index bytes) {
  if (Memory memory = driver.allocate_pinned(std::max<Index>(bytes, 1))) return memory;
  reject(
      "cannot pin {} of the host's memory for the GPU. Use a smaller mini-batch, or fewer ranks on "
      "each host.",
      format_bytes(bytes));
}

}  // namespace tilewise::gpu
