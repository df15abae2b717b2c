#pragma once

#include "io/libraries/libraries.hpp"

namespace tilewise::libraries {

/// One frame of a DICOM file.
struct DicomSlice {
  std::string path;
  Index frame = 0;
  /// Each is empty if the file lacks it.
  std::vector<double> position;
  std::vector<double> orientation;
  /// Between rows, and between columns.
  std::vector<double> pixel_spacing;
  double thickness = 0;
  double instance = 0;
  double slope = 1;
  double intercept = 0;
};

struct DicomHeader {
  std::string series_uid;
  std::string series_number;
  std::string description;
  /// Rows, columns and samples per pixel.
  Shape shape;
  /// Empty if the file holds no image.
  std::vector<DicomSlice> slices;
};

DicomHeader read_dicom_header(const std::string& path);

/// The stored numbers, as frames, rows, columns and samples.
Volume read_dicom_pixels(const std::string& path);

}  // namespace tilewise::libraries
