#pragma once

#include <string>

#include "base/array.hpp"
#include "base/dtype.hpp"

namespace tilewise {

void write_npy(const std::string& path, const Array& array, DType dtype);

/// An archive of one array.
void write_npz(const std::string& path, const std::string& key, const Array& array, DType dtype);

/// Lines of `width` numbers with that many significant digits.
void write_table(const std::string& path, const Array& array, Index width,
                 std::string_view separator, int digits);

}  // namespace tilewise
