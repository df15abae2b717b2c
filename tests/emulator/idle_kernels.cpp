#include "emulator/machine.hpp"

// In place of kernels.cpp, for filling the cache of kernels without a GPU: the real NVRTC compiles
// them, and nothing runs them.

extern "C" {

CUresult cuModuleLoadData(CUmodule* module, const void*) {
  static char any = 0;
  *module = reinterpret_cast<CUmodule>(&any);
  return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule) { return CUDA_SUCCESS; }
CUresult cuModuleGetFunction(CUfunction*, CUmodule, const char*) { return CUDA_SUCCESS; }

CUresult cuLaunchKernel(CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                        unsigned, CUstream, void**, void**) {
  return CUDA_SUCCESS;
}
}
