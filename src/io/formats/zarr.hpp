#pragma once

#include "io/formats/packing.hpp"

namespace tilewise {

/// An array of Zarr version 2 or 3 in a folder or a zip file, with its CF attributes applied. A
/// group's array has a `key`, unless it is the only one; `remedy` ends the message if that does not
/// settle it.
Volume open_zarr(const std::string& path, const std::string& key, std::string_view remedy,
                 Content content = Content::values);

/// Each is true only for a folder.
bool is_zarr_array(const std::string& path);
bool is_zarr_group(const std::string& path);

/// For a folder or a zip file: true if its array needs no key.
bool has_array_at_root(const std::string& path);

/// Writes every `writers`-th chunk of a version 2 array into a folder. Writer 0 adds the metadata.
void write_zarr(const std::string& folder, const Volume& source, Encoding encoding, int writer,
                int writers);

}  // namespace tilewise
