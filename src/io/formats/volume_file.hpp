#pragma once

#include "io/formats/packing.hpp"
#include "io/formats/scan.hpp"

namespace tilewise {

enum class Format : std::uint8_t {
  npy,
  npz,
  hdf5,
  zarr,
  zarr_zip,
  nifti,
  nifti_gz,
  nifti_pair,
  image,
  tiff,
  dicom,
  nrrd,
  metaimage,
  /// The classic formats. NetCDF-4 is HDF5.
  netcdf,
  /// Only for writing. It is read as Zarr.
  ome_zarr
};

/// Detects a Zarr array by its contents, and other formats by their case-insensitive suffix.
/// Without a known suffix, the file must exist and be HDF5, NetCDF, DICOM, a Zarr store or part of
/// a NIfTI pair.
Format format_of(const std::string& path);
inline bool is_nifti(Format format) {
  return format == Format::nifti || format == Format::nifti_gz || format == Format::nifti_pair;
}

/// Whether the format's usual library gives the fastest axis first, and not last.
inline bool has_x_first(Format format) { return is_nifti(format) || format == Format::nrrd; }
/// Whether reading a box may mean decoding much more than it, or all that comes before.
inline bool is_read_in_sequence(Format format) {
  return format != Format::npy && format != Format::npz && format != Format::nifti &&
         format != Format::image && format != Format::hdf5 && format != Format::netcdf &&
         format != Format::zarr && format != Format::zarr_zip;
}
/// True for a folder that is one array: a Zarr store, or a DICOM series.
bool is_array_folder(const std::string& path);
/// True for such a folder, or a file that is of a known format by its name.
bool looks_like_scan(const std::string& path);

/// The file's name without its folder and its format's suffix.
std::string stem_of(const std::string& path);

/// `key` selects an array in a file that may hold several. Errors name its setting, `key_setting`.
Scan open_scan(const std::string& path, const std::string& key, std::string_view key_setting,
               Content content = Content::values);

/// A file that matches a pattern, and the text that each `*` matched.
struct Match {
  std::string path;
  std::vector<std::string> wildcards;
};

/// Returns the matches sorted bytewise by path. Only `*` is special in `pattern`; it matches
/// neither '/' nor hidden files. A .hdr and .img pair counts once. Throws if nothing matches.
std::vector<Match> find_matches(const std::string& folder, const std::string& pattern);

}  // namespace tilewise
