#include "cuda/status.hpp"

#include <array>
#include <filesystem>
#include <iostream>

#include "base/error.hpp"

namespace tilewise::cuda {
namespace {

[[noreturn]] void fail(std::string_view library, std::string_view cause, bool is_out_of_memory,
                       std::source_location where) {
  if (is_out_of_memory) {
    reject(
        "the GPU has no memory left for {}. Pass a lower --memory-limit, use a smaller mini-batch, "
        "or end other programs on it.",
        library);
  }
  throw std::runtime_error(fmt::format("{} failed at {}:{}: {}", library,
                                       std::filesystem::path(where.file_name()).filename().string(),
                                       where.line(), cause));
}

}  // namespace

void check(cudaError_t status, std::source_location where) {
  if (status != cudaSuccess)
    fail("CUDA", cudaGetErrorString(status), status == cudaErrorMemoryAllocation, where);
}

void check(cublasStatus_t status, std::source_location where) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail("cuBLAS", cublasGetStatusString(status), status == CUBLAS_STATUS_ALLOC_FAILED, where);
}

void check(cudnnStatus_t status, std::source_location where) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 1024> details{};
  cudnnGetLastErrorString(details.data(), details.size());
  fail("cuDNN", fmt::format("{} {}", cudnnGetErrorString(status), details.data()),
       status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED, where);
}

void check(ncclResult_t status, std::source_location where) {
  if (status == ncclSuccess) return;
  fail("NCCL",
       fmt::format("{} {}. NCCL_DEBUG=WARN shows more, and --gpu-messages=mpi does without NCCL.",
                   ncclGetErrorString(status), ncclGetLastError(nullptr)),
       false, where);
}

void check(nvrtcResult status, std::source_location where) {
  if (status != NVRTC_SUCCESS) fail("NVRTC", nvrtcGetErrorString(status), false, where);
}

void report_late(const std::exception& failure) noexcept {
  if (std::uncaught_exceptions() == 0) std::cerr << "notice: " << failure.what() << "\n";
}

}  // namespace tilewise::cuda
