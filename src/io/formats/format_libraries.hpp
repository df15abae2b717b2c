#pragma once

#include "io/formats/packing.hpp"
#include "io/formats/scan.hpp"

namespace tilewise {

/// Which array of a file to open.
struct ScanRequest {
  std::string path;
  /// Empty if the user has named none.
  std::string key;
  /// How a message ends that asks for a key.
  std::string remedy;
  Content content;
};

/// The formats whose libraries take long to load, and so are in a plug-in.
struct FormatLibraries {
  Scan (*open_tiff)(const ScanRequest&);
  /// A folder with a series, or one file.
  Scan (*open_dicom)(const ScanRequest&);
  Scan (*open_nrrd)(const ScanRequest&);
  Scan (*open_metaimage)(const ScanRequest&);
  /// The classic formats. NetCDF-4 is HDF5.
  Scan (*open_netcdf)(const ScanRequest&);
  /// Adds what NetCDF knows to an array that HDF5 has opened.
  Scan (*complete_netcdf4)(const ScanRequest&, const Volume&);
  /// `source` has the axes c, z, y and x, of which `geometry` has the last two or three.
  void (*write_tiff)(const std::string& path, const Volume& source, Encoding encoding,
                     const Geometry& geometry);
};

/// Loads the plug-in, which lies beside the library, on the first call.
const FormatLibraries& format_libraries();

/// By the file's signature, or by its name if it has no preamble.
bool is_dicom_file(const std::string& path);

}  // namespace tilewise
