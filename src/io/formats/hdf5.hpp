#pragma once

#include "io/formats/encoding.hpp"

namespace tilewise {

/// A dataset of numbers. An empty key stands for the file's only one, and `remedy` ends the message
/// if that does not settle it.
Volume open_hdf5(const std::string& path, const std::string& key, std::string_view remedy);

/// Writes a file with room for one contiguous dataset, and returns the offset of its entries.
Index create_hdf5(const std::string& path, const std::string& key, const Shape& shape,
                  Encoding encoding);

}  // namespace tilewise
