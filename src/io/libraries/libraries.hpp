#pragma once

#include "io/formats/format_libraries.hpp"

/// The plug-in's side of `FormatLibraries`.
namespace tilewise::libraries {

Scan open_tiff(const ScanRequest& request);
Scan open_dicom(const ScanRequest& request);
Scan open_nrrd(const ScanRequest& request);
Scan open_metaimage(const ScanRequest& request);
Scan open_netcdf(const ScanRequest& request);
Scan complete_netcdf4(const ScanRequest& request, const Volume& stored);
void write_tiff(const std::string& path, const Volume& source, Encoding encoding,
                const Geometry& geometry);

/// A volume that `load` gives when it is first read.
Volume loaded_on_demand(std::string name, Shape shape, std::function<Volume()> load);

}  // namespace tilewise::libraries
