#include <bit>
#include <cstring>

#include "emulator/machine.hpp"

namespace tilewise::emulator {

std::vector<int>& contexts() {
  // Never destroyed, since handles may outlive a thread's other objects.
  thread_local auto* const stack = new std::vector<int>;
  return *stack;
}

int current_gpu() {
  require(!contexts().empty(), "a call from a thread that has no current context");
  return contexts().back();
}

extern "C" {

CUresult cuInit(unsigned) { return setting("GPUS", 1) == 0 ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS; }

CUresult cuDriverGetVersion(int* version) {
  *version = static_cast<int>(setting("DRIVER_VERSION", CUDA_VERSION));
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult status, const char** text) {
  *text = status == CUDA_ERROR_NO_DEVICE ? "no CUDA-capable device is detected" : nullptr;
  return *text == nullptr ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* gpus) {
  *gpus = static_cast<int>(setting("GPUS", 1));
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int index) {
  *device = index;
  return index < setting("GPUS", 1) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char* name, int room, CUdevice) {
  std::strncpy(name, "emulated", room);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid* identity, CUdevice device) {
  *identity = {{static_cast<char>(device)}};
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
               ? static_cast<int>(setting("ARCHITECTURE", 90) / 10)
               : 0;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  *context = std::bit_cast<CUcontext>(Index{device} + 1);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }

CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned* flags, int* is_active) {
  *flags = 0;
  *is_active = 1;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  contexts().push_back(static_cast<int>(std::bit_cast<Index>(context) - 1));
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext*) {
  current_gpu();
  contexts().pop_back();
  return CUDA_SUCCESS;
}

CUresult cuCtxGetStreamPriorityRange(int* lowest, int* highest) {
  *lowest = 0;
  *highest = -3;
  return CUDA_SUCCESS;
}

// cuDNN links to these two, for kernels that never run here.
CUresult cuTensorMapEncodeTiled(CUtensorMap*, CUtensorMapDataType, cuuint32_t, void*,
                                const cuuint64_t*, const cuuint64_t*, const cuuint32_t*,
                                const cuuint32_t*, CUtensorMapInterleave, CUtensorMapSwizzle,
                                CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap*, CUtensorMapDataType, cuuint32_t, void*,
                                 const cuuint64_t*, const cuuint64_t*, const int*, const int*,
                                 cuuint32_t, cuuint32_t, const cuuint32_t*, CUtensorMapInterleave,
                                 CUtensorMapSwizzle, CUtensorMapL2promotion,
                                 CUtensorMapFloatOOBfill) {
  return CUDA_ERROR_NOT_SUPPORTED;
}
}

}  // namespace tilewise::emulator
