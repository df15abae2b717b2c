#include "cuda/libraries.hpp"

namespace tilewise::cuda {
namespace {

/// The size that cuBLAS's manual recommends for Hopper, and more than older GPUs need.
constexpr std::size_t workspace_bytes = std::size_t{32} << 20;

cudaDataType cublas_type_of(DType dtype) {
  if (is_narrow(dtype)) return dtype == DType::f16 ? CUDA_R_16F : CUDA_R_16BF;
  return dtype == DType::f32 ? CUDA_R_32F : CUDA_R_64F;
}

cublasComputeType_t arithmetic_of(const gpu::Product& product) {
  const DType dtype = product.matrices[0].dtype;
  if (dtype == DType::f64) return CUBLAS_COMPUTE_64F;
  return dtype == DType::f32 && product.allows_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                    : CUBLAS_COMPUTE_32F;
}

template <class Scalar>
void multiply(cublasHandle_t handle, const gpu::Product& product, std::span<std::byte* const> at) {
  const auto& [a, b, c] = product.matrices;
  const Scalar one = 1;
  const Scalar zero = 0;
  check(TW_CUBLAS(cublasGemmStridedBatchedEx_64)(
      handle, a.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N,
      b.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N, product.rows, product.columns, product.depth,
      &one, at[0], cublas_type_of(a.dtype), a.leading, a.batch_stride, at[1],
      cublas_type_of(b.dtype), b.leading, b.batch_stride, &zero, at[2], cublas_type_of(c.dtype),
      c.leading, c.batch_stride, product.batch, arithmetic_of(product), CUBLAS_GEMM_DEFAULT));
}

}  // namespace

Products::Products(std::shared_ptr<Context> context)
    : context_(std::move(context)), workspace_(context_->allocate(workspace_bytes)) {
  if (!workspace_) reject_full_gpu(gpu::Library::cublas);
  cublasHandle_t handle = nullptr;
  check(TW_CUBLAS(cublasCreate)(&handle));
  handle_ = context_->own(handle, TW_CUBLAS(cublasDestroy));
  // Setting the stream resets the workspace, so it comes first.
  check(TW_CUBLAS(cublasSetStream)(handle, context_->stream()));
  check(TW_CUBLAS(cublasSetWorkspace)(handle, workspace_.get(), workspace_bytes));
  check(TW_CUBLAS(cublasSetMathMode)(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
}

gpu::Launch Products::plan(const gpu::Product& product) const {
  return [library = *this, product](std::span<std::byte* const> at) {
    const Context::Current current(*library.context_);
    (product.matrices[0].dtype == DType::f64 ? multiply<double>
                                             : multiply<float>)(library.handle_.get(), product, at);
  };
}

}  // namespace tilewise::cuda
