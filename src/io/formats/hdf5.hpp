#pragma once

#include <mutex>

#include "io/formats/packing.hpp"

namespace tilewise {

/// The library is not thread-safe, so every call into it holds this lock. It also silences the
/// library.
[[nodiscard]] std::unique_lock<std::recursive_mutex> enter_hdf5();

/// Opens a numeric dataset and applies its CF attributes. An empty key selects the only dataset
/// that is not a dimension scale. If none is selected, the error message ends with `remedy`. Throws
/// if the data is stored in other files that are missing.
Volume open_hdf5(const std::string& path, const std::string& key, std::string_view remedy,
                 Content content = Content::values);

/// Checks for the HDF5 signature, which may follow a user block.
bool is_hdf5(const std::string& path);

/// Writes a file with room for one contiguous dataset, and returns the offset of its entries.
Index create_hdf5(const std::string& path, const std::string& key, const Shape& shape,
                  Encoding encoding);

}  // namespace tilewise
