#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <bit>

#include "emulator/machine.hpp"

// As much of CUDA's runtime as PyTorch needs for its allocator, its streams and its copies. It has
// no kernels, so PyTorch can compute nothing on the emulated GPU.

namespace tilewise::emulator {
namespace {

/// The runtime gives a thread without a context that of GPU 0.
int& runtime_gpu() {
  if (contexts().empty()) contexts().push_back(0);
  return contexts().back();
}

template <class... Parameters, class... Arguments>
cudaError_t through(CUresult (*function)(Parameters...), Arguments... arguments) {
  runtime_gpu();
  return static_cast<cudaError_t>(function(arguments...));
}

}  // namespace

extern "C" {

cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaDriverGetVersion(int* version) { return through(cuDriverGetVersion, version); }
cudaError_t cudaGetDeviceCount(int* gpus) { return through(cuDeviceGetCount, gpus); }
cudaError_t cudaDeviceSynchronize() { return through(cuCtxSynchronize); }
cudaError_t cudaDeviceEnablePeerAccess(int, unsigned) { return cudaSuccess; }
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode*) { return cudaSuccess; }

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                             unsigned long long,
                                             cudaDriverEntryPointQueryResult* result) {
  *function = dlsym(RTLD_DEFAULT, name);
  if (result != nullptr)
    *result =
        *function == nullptr ? cudaDriverEntryPointSymbolNotFound : cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* gpu) {
  *gpu = runtime_gpu();
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int gpu) {
  runtime_gpu() = gpu;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  *properties = {.name = "emulated", .major = 9};
  return through(cuDeviceTotalMem, &properties->totalGlobalMem, 0);
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int, int) {
  *can = 0;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* lowest, int* highest) {
  return through(cuCtxGetStreamPriorityRange, lowest, highest);
}

cudaError_t cudaMalloc(void** address, size_t bytes) {
  count("runtime_allocations");
  return through(cuMemAlloc, reinterpret_cast<CUdeviceptr*>(address), bytes);
}

cudaError_t cudaFree(void* address) {
  cudaDeviceSynchronize();
  return address == nullptr ? cudaSuccess : through(cuMemFree, std::bit_cast<CUdeviceptr>(address));
}

cudaError_t cudaMemGetInfo(size_t* available, size_t* total) {
  return through(cuMemGetInfo, available, total);
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t bytes, cudaMemcpyKind,
                            cudaStream_t stream) {
  count("runtime_copies");
  return through(cuMemcpyAsync, std::bit_cast<CUdeviceptr>(target),
                 std::bit_cast<CUdeviceptr>(source), bytes, stream);
}

cudaError_t cudaMemsetAsync(void* target, int value, size_t bytes, cudaStream_t stream) {
  return through(cuMemsetD8Async, std::bit_cast<CUdeviceptr>(target),
                 static_cast<unsigned char>(value), bytes, stream);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  return through(cuStreamCreateWithPriority, stream, flags, priority);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return through(cuStreamSynchronize, stream);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  *status = cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long*, cudaGraph_t*, const cudaGraphNode_t**,
                                     const cudaGraphEdgeData**, size_t*) {
  return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return through(cuStreamWaitEvent, stream, event, flags);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return through(cuEventCreate, event, flags);
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return through(cuEventRecord, event, stream);
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
  return cudaEventRecord(event, stream);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) { return through(cuEventSynchronize, event); }
cudaError_t cudaEventQuery(cudaEvent_t event) { return through(cuEventQuery, event); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return through(cuEventDestroy, event); }
}

}  // namespace tilewise::emulator
