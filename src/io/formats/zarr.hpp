#pragma once

#include "io/formats/packing.hpp"
#include "io/formats/scan.hpp"

namespace tilewise {

/// Opens a Zarr version 2 or 3 array in a folder or zip file, and applies its CF attributes. `key`
/// selects an array of a group, and may be empty if there is only one, or for the finest level of
/// OME-Zarr. If none is selected, the error message ends with `remedy`.
Scan open_zarr(const std::string& path, const std::string& key, std::string_view remedy,
               Content content = Content::values);

/// Both return true only for a folder.
bool is_zarr_array(const std::string& path);
bool is_zarr_group(const std::string& path);

/// For a folder or a zip file: true if its array needs no key.
bool has_array_at_root(const std::string& path);

/// Writes every `writers`-th chunk of a version 2 array into a folder. Writer 0 adds the metadata.
void write_zarr(const std::string& folder, const Volume& source, Encoding encoding, int writer,
                int writers, char separator = '.');

}  // namespace tilewise
