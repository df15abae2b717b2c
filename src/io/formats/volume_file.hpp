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

/// A Zarr array by its contents, and else by the end of the name, in either case. Under any other
/// name, a file must exist and be HDF5, a Zarr store or one of a NIfTI pair.
Format format_of(const std::string& path);
inline bool is_nifti(Format format) {
  return format == Format::nifti || format == Format::nifti_gz || format == Format::nifti_pair;
}

/// The file's name without its folder and its format's suffix.
std::string stem_of(const std::string& path);

/// `key` picks an array where a file may hold several. `key_setting` is where the user gives it.
Volume open_volume(const std::string& path, const std::string& key, std::string_view key_setting,
                   Content content = Content::values);

/// None unless the file is NIfTI and has one.
std::optional<VoxelAffine> affine_of(const std::string& path);

/// A file whose name fits a pattern, and what each `*` stands for.
struct Match {
  std::string path;
  std::vector<std::string> wildcards;
};

/// In the order of their names' bytes. Only `*` in `pattern` is special; it stays within a name,
/// and passes over hidden files. A .hdr and .img pair counts once. It rejects a pattern that
/// nothing fits.
std::vector<Match> find_matches(const std::string& folder, const std::string& pattern);

}  // namespace tilewise
