#pragma once

#include "io/formats/packing.hpp"

namespace tilewise {

/// A dataset of numbers, with its CF attributes applied. An empty key stands for the file's only
/// one besides dimension scales, and `remedy` ends the message if that does not settle it. It
/// rejects a dataset whose entries lie in other files that are missing.
Volume open_hdf5(const std::string& path, const std::string& key, std::string_view remedy,
                 Content content = Content::values);

/// By its signature, which may follow a user block.
bool is_hdf5(const std::string& path);

/// Writes a file with room for one contiguous dataset, and returns the offset of its entries.
Index create_hdf5(const std::string& path, const std::string& key, const Shape& shape,
                  Encoding encoding);

}  // namespace tilewise
