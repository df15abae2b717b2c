#pragma once

#include "io/formats/orientation.hpp"
#include "io/formats/packing.hpp"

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
  image
};

/// Detects a Zarr array by its contents, and other formats by their case-insensitive suffix.
/// Without a known suffix, the file must exist and be HDF5, a Zarr store or part of a NIfTI pair.
Format format_of(const std::string& path);
inline bool is_nifti(Format format) {
  return format == Format::nifti || format == Format::nifti_gz || format == Format::nifti_pair;
}

/// The file's name without its folder and its format's suffix.
std::string stem_of(const std::string& path);

/// `key` selects an array in a file that may hold several. Errors name its setting, `key_setting`.
Volume open_volume(const std::string& path, const std::string& key, std::string_view key_setting,
                   Content content = Content::values);

/// Returns nothing unless the file is NIfTI and has an affine.
std::optional<VoxelAffine> affine_of(const std::string& path);

/// A file that matches a pattern, and the text that each `*` matched.
struct Match {
  std::string path;
  std::vector<std::string> wildcards;
};

/// Returns the matches sorted bytewise by path. Only `*` is special in `pattern`; it matches
/// neither '/' nor hidden files. A .hdr and .img pair counts once. Throws if nothing matches.
std::vector<Match> find_matches(const std::string& folder, const std::string& pattern);

}  // namespace tilewise
