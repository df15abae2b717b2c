#pragma once

#include "io/formats/stored_array.hpp"

namespace tilewise {

/// Memory-maps a `.npy` file. With `takes_complex`, a complex array gets a last axis for its real
/// and imaginary parts.
StoredArray open_npy(const std::string& path, bool takes_complex = false);

/// Opens a `.npy` file for reading boxes, without mapping it.
Volume open_npy_volume(const std::string& path);

/// The `.npy` header of a row-major array.
std::string npy_header(const Shape& shape, Encoding encoding);

/// Reads one array of a `.npz` file, compressed or not, into memory. An empty key selects the only
/// array. If there is no such array, the error message ends with `remedy`.
StoredArray load_npz(const std::string& path, const std::string& key, std::string_view remedy);

}  // namespace tilewise
