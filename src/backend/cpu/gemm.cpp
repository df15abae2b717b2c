#include "backend/cpu/gemm.hpp"

#include <cblas.h>

#include <limits>

#include <oneapi/dnnl/dnnl.h>

#include "base/error.hpp"

namespace tilewise::cpu {
namespace {

/// A matrix as BLAS describes it.
struct Stored {
  bool transposed;
  Index leading;

  Stored(Index rows, Index columns, MatrixStrides strides)
      : transposed(columns > 1 && strides.column != 1),
        leading(transposed ? strides.column : (rows > 1 ? strides.row : columns)) {
    ensure(!transposed || rows == 1 || strides.row == 1, "a matrix has no unit stride");
  }
};

blasint narrow(Index size) {
  if (size > std::numeric_limits<blasint>::max()) {
    reject("a matrix side of {} is past what BLAS takes in double. Split over more ranks.", size);
  }
  return static_cast<blasint>(size);
}

}  // namespace

template <class T> void gemm(const Gemm& shape, const T* a, const T* b, T* c) {
  const auto [m, n, k, a_strides, b_strides, c_strides, accumulate] = shape;
  const Stored result(m, n, c_strides);
  if (result.transposed) {
    gemm({n, m, k, b_strides.transposed(), a_strides.transposed(), c_strides.transposed(),
          accumulate},
         b, a, c);
    return;
  }
  const Stored left(m, k, a_strides);
  const Stored right(k, n, b_strides);
  const T keep = accumulate ? 1 : 0;
  if constexpr (std::is_same_v<T, float>) {
    ensure(dnnl_sgemm(left.transposed ? 'T' : 'N', right.transposed ? 'T' : 'N', m, n, k, 1, a,
                      left.leading, b, right.leading, keep, c, result.leading) == dnnl_success,
           "oneDNN refused a matrix product");
  } else {
    cblas_dgemm(CblasRowMajor, left.transposed ? CblasTrans : CblasNoTrans,
                right.transposed ? CblasTrans : CblasNoTrans, narrow(m), narrow(n), narrow(k), 1, a,
                narrow(left.leading), b, narrow(right.leading), keep, c, narrow(result.leading));
  }
}

template void gemm(const Gemm&, const float*, const float*, float*);
template void gemm(const Gemm&, const double*, const double*, double*);

}  // namespace tilewise::cpu
