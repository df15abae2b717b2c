#pragma once

#include <string>

#include "base/array.hpp"
#include "io/volume.hpp"

namespace tilewise {

// Each `as_` function returns the contents of a file.

std::string as_npy(const Array& array, DType dtype);

/// An archive of one array.
std::string as_npz(const std::string& key, const Array& array, DType dtype);

/// Lines of `width` numbers with that many significant digits.
std::string as_table(const Array& array, Index width, std::string_view separator, int digits);

/// LBANN's binary matrix: height and width as 64-bit integers, and then each column.
std::string as_binary_matrix(const Array& array, Index width, DType dtype);
/// Opens a binary matrix. The file size determines whether it holds floats or doubles.
Volume open_matrix(const std::string& path);

}  // namespace tilewise
