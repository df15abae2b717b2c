#pragma once

#include <string>

#include "base/array.hpp"
#include "io/volume.hpp"

namespace tilewise {

void write_npy(const std::string& path, const Array& array, DType dtype);

/// An archive of one array.
void write_npz(const std::string& path, const std::string& key, const Array& array, DType dtype);

/// Lines of `width` numbers with that many significant digits.
void write_table(const std::string& path, const Array& array, Index width,
                 std::string_view separator, int digits);

/// LBANN's binary matrix: height and width as 64-bit integers, and then each column.
void write_matrix(const std::string& path, const Array& array, Index width, DType dtype);
/// The size of the file tells floats from doubles.
Volume open_matrix(const std::string& path);

}  // namespace tilewise
