#include <cublas_v2.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "emulator/machine.hpp"

namespace tilewise::emulator {
namespace {

struct Handle {
  cudaStream_t stream = nullptr;
  bool has_workspace = false;
  int gpu = current_gpu();
};

Handle& handle_of(cublasHandle_t handle) { return *reinterpret_cast<Handle*>(handle); }

DType dtype_of(cudaDataType type) {
  static const std::map<cudaDataType, DType> types = {{CUDA_R_16F, DType::f16},
                                                      {CUDA_R_16BF, DType::bf16},
                                                      {CUDA_R_32F, DType::f32},
                                                      {CUDA_R_64F, DType::f64}};
  return types.at(type);
}

/// A stack of column-major matrices, as the product sees them.
struct Stack {
  const void* address;
  DType dtype;
  bool is_transposed;
  Index rows;
  Index columns;
  Index leading;
  Index stride;

  bool is_valid() const { return leading >= std::max<Index>(is_transposed ? columns : rows, 1); }
  Index at(Index matrix, Index row, Index column) const {
    return matrix * stride + (is_transposed ? row * leading + column : column * leading + row);
  }
  std::byte* entries(Index batch) const {
    return reveal(address, (at(batch - 1, rows - 1, columns - 1) + 1) * size_of(dtype));
  }
};

void multiply(const Stack& a, const Stack& b, const Stack& c, Index batch, bool is_tf32) {
  std::byte* result = c.entries(batch);
  for (Index matrix = 0; matrix < batch; ++matrix) {
    // Each operand goes into rows along the sum.
    const auto unpacked = [&](const Stack& stack, bool by_rows) {
      const std::byte* entries = stack.entries(batch);
      std::vector<double> values;
      for (Index i = 0; i < stack.rows * stack.columns; ++i) {
        const Index line = i / a.columns;
        const Index step = i % a.columns;
        const double value =
            read(entries, stack.dtype,
                 by_rows ? stack.at(matrix, line, step) : stack.at(matrix, step, line));
        values.push_back(is_tf32 ? as_tf32(value) : value);
      }
      return values;
    };
    const std::vector<double> left = unpacked(a, true);
    const std::vector<double> right = unpacked(b, false);
    for (Index i = 0; i < c.rows * c.columns; ++i) {
      const double* row = &left[i % c.rows * a.columns];
      write(result, c.dtype, c.at(matrix, i % c.rows, i / c.rows),
            std::inner_product(row, row + a.columns, &right[i / c.rows * a.columns], 0.0));
    }
  }
}

}  // namespace

extern "C" {

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  *handle = reinterpret_cast<cublasHandle_t>(new Handle);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  delete &handle_of(handle);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle_of(handle) = {stream, false, handle_of(handle).gpu};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, size_t bytes) {
  handle_of(handle).has_workspace = reveal(workspace, static_cast<Index>(bytes)) != nullptr;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t, cublasMath_t) { return CUBLAS_STATUS_SUCCESS; }

cublasStatus_t cublasGemmStridedBatchedEx_64(
    cublasHandle_t handle, cublasOperation_t a_turn, cublasOperation_t b_turn, int64_t m, int64_t n,
    int64_t k, const void* alpha, const void* a_address, cudaDataType a_type, int64_t a_leading,
    long long a_stride, const void* b_address, cudaDataType b_type, int64_t b_leading,
    long long b_stride, const void* beta, void* c_address, cudaDataType c_type, int64_t c_leading,
    long long c_stride, int64_t batch, cublasComputeType_t arithmetic, cublasGemmAlgo_t) {
  count("products");
  const Stack a{a_address, dtype_of(a_type), a_turn == CUBLAS_OP_T, m, k, a_leading, a_stride};
  const Stack b{b_address, dtype_of(b_type), b_turn == CUBLAS_OP_T, k, n, b_leading, b_stride};
  const Stack c{c_address, dtype_of(c_type), false, m, n, c_leading, c_stride};
  if (!a.is_valid() || !b.is_valid() || !c.is_valid()) return CUBLAS_STATUS_INVALID_VALUE;
  const bool is_tf32 = arithmetic == CUBLAS_COMPUTE_32F_FAST_TF32;
  const DType scalars = arithmetic == CUBLAS_COMPUTE_64F ? DType::f64 : DType::f32;
  if (a.dtype != b.dtype || (c.dtype != a.dtype && c.dtype != widened(a.dtype)) ||
      widened(a.dtype) != scalars || (is_tf32 && a.dtype != DType::f32)) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  require(read(static_cast<const std::byte*>(alpha), scalars, 0) == 1 &&
              read(static_cast<const std::byte*>(beta), scalars, 0) == 0,
          "a product's factors are not 1 and 0");
  for (const int gpu : {current_gpu(), gpu_of(a_address), gpu_of(b_address), gpu_of(c_address)})
    require(gpu == handle_of(handle).gpu, "a product is not on its handle's GPU");
  require(handle_of(handle).has_workspace, "cuBLAS would allocate a workspace");
  enqueue(handle_of(handle).stream, [=] { multiply(a, b, c, batch, is_tf32); });
  return CUBLAS_STATUS_SUCCESS;
}
}

}  // namespace tilewise::emulator
