#include "cuda/status.hpp"

#include <array>
#include <filesystem>
#include <iostream>

#include "base/error.hpp"

namespace tilewise::cuda {
namespace {

using gpu::Library;

std::string_view title_of(Library library) {
  return library == Library::driver ? "CUDA" : name_of(library);
}

[[noreturn]] void fail(Library library, std::string_view cause, bool is_out_of_memory,
                       std::source_location where) {
  if (is_out_of_memory) reject_full_gpu(library);
  give_up("{} failed at {}:{}: {}", title_of(library),
          std::filesystem::path(where.file_name()).filename().string(), where.line(), cause);
}

}  // namespace

void reject_full_gpu(Library library) {
  reject(
      "the GPU has no memory left for {}. Pass a lower --memory-limit, use a smaller mini-batch, "
      "or end other programs on it.",
      title_of(library));
}

std::string describe(CUresult status) {
  const char* text = nullptr;
  TW_DRIVER(cuGetErrorString)(status, &text);
  return text == nullptr ? fmt::format("error {}", static_cast<int>(status)) : text;
}

void check(CUresult status, std::source_location where) {
  if (status != CUDA_SUCCESS)
    fail(Library::driver, describe(status), status == CUDA_ERROR_OUT_OF_MEMORY, where);
}

void check(cublasStatus_t status, std::source_location where) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail(Library::cublas, TW_CUBLAS(cublasGetStatusString)(status),
         status == CUBLAS_STATUS_ALLOC_FAILED, where);
}

void check(cudnnStatus_t status, std::source_location where) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 1024> details{};
  TW_CUDNN(cudnnGetLastErrorString)(details.data(), details.size());
  fail(Library::cudnn, fmt::format("{} {}", TW_CUDNN(cudnnGetErrorString)(status), details.data()),
       status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED, where);
}

void check(ncclResult_t status, std::source_location where) {
  if (status == ncclSuccess) return;
  fail(Library::nccl,
       fmt::format("{} {}. NCCL_DEBUG=WARN shows more, and --gpu-messages=mpi does without NCCL.",
                   TW_NCCL(ncclGetErrorString)(status), TW_NCCL(ncclGetLastError)(nullptr)),
       false, where);
}

void check(nvrtcResult status, std::source_location where) {
  if (status != NVRTC_SUCCESS)
    fail(Library::nvrtc, TW_NVRTC(nvrtcGetErrorString)(status), false, where);
}

void report_late(const std::exception& failure) noexcept {
  if (std::uncaught_exceptions() == 0) std::cerr << "notice: " << failure.what() << "\n";
}

}  // namespace tilewise::cuda
