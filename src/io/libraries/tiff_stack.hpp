#pragma once

#include <map>

#include "io/libraries/libraries.hpp"

namespace tilewise::libraries {

/// How a TIFF file's description arranges pages into an array.
struct TiffStack {
  /// A run of pages that are planes of the array, in row-major order.
  struct Run {
    Index first_plane;
    Index count;
    Index first_page;
    /// In the same folder, or empty for the file itself.
    std::string file;
  };

  /// The axes before those of a page, and a letter for each: T, Z, C, or Q if it is unknown.
  Shape shape;
  std::string letters;
  std::vector<Run> runs;
  /// By letter, for X, Y and Z.
  std::map<char, double> spacing;
  std::string unit;
};

/// The image of OME-XML that the key selects, by its number or its name.
TiffStack read_ome_xml(const std::string& text, const ScanRequest& request,
                       Index samples_per_pixel);

/// For `write_tiff`, which has one page for each channel and plane.
std::string write_ome_xml(const Shape& shape, Encoding encoding, const Geometry& geometry);

}  // namespace tilewise::libraries
