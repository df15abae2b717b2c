#include "base/inverse.hpp"

#include <f77blas.h>

namespace tilewise {

bool invert_positive_definite(std::span<double> matrix, Index size) {
  char triangle = 'L';
  auto rows = static_cast<blasint>(size);
  blasint fault = 0;
  BLASFUNC(dpotrf)(&triangle, &rows, matrix.data(), &rows, &fault);
  if (fault == 0) BLASFUNC(dpotri)(&triangle, &rows, matrix.data(), &rows, &fault);
  for (Index row = 0; row < size; ++row) {
    for (Index column = 0; column < row; ++column)
      matrix[row * size + column] = matrix[column * size + row];
  }
  return fault == 0;
}

}  // namespace tilewise
