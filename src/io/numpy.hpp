#pragma once

#include "io/stored_array.hpp"

namespace tilewise {

/// Maps a `.npy` file.
StoredArray open_npy(const std::string& path);

/// Reads one array of a `.npz` file, compressed or not, into memory. `remedy` ends the message if
/// there is no such array.
StoredArray load_npz(const std::string& path, const std::string& key, std::string_view remedy);

}  // namespace tilewise
