#pragma once

#include "io/formats/stored_array.hpp"

namespace tilewise {

/// Maps a `.npy` file.
/// A complex array, if it takes one, gets a last axis for the two parts.
StoredArray open_npy(const std::string& path, bool takes_complex = false);

/// The same for reading boxes, without mapping.
Volume open_npy_volume(const std::string& path);

/// What comes before the entries of a row-major array.
std::string npy_header(const Shape& shape, Encoding encoding);

/// Reads one array of a `.npz` file, compressed or not, into memory. `remedy` ends the message if
/// there is no such array. An empty key stands for the only one.
StoredArray load_npz(const std::string& path, const std::string& key, std::string_view remedy);

}  // namespace tilewise
