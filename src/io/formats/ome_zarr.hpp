#pragma once

#include "io/formats/scan.hpp"
#include "io/formats/zarr_store.hpp"

namespace tilewise {

/// One resolution of an OME-Zarr image.
struct OmeLevel {
  /// The array's folder in the store.
  std::string key;
  int rank;
  Geometry geometry;
};

/// The levels of the group at `folder`, the finest first. None if it is no multiscale image.
std::vector<OmeLevel> ome_levels(const ZarrStore& store, const std::string& folder,
                                 const std::string& name);

/// Makes `folder` an image of version 0.4 with the one level "0", whose axes are maybe channels,
/// and then those of `geometry`.
void write_ome_group(const std::string& folder, int rank, const Geometry& geometry);

}  // namespace tilewise
