#pragma once

#include "io/volume.hpp"

namespace tilewise {

enum class Format : std::uint8_t { npy, npz, hdf5, zarr, nifti, nifti_gz, image };

/// A Zarr array by its contents, and else by the end of the name, in either case. It rejects
/// others.
Format format_of(const std::string& path);
inline bool is_nifti(Format format) {
  return format == Format::nifti || format == Format::nifti_gz;
}

/// The file's name without its folder and its format's suffix.
std::string stem_of(const std::string& path);

/// `key` picks an array where a file may hold several. `key_setting` is where the user gives it.
Volume open_volume(const std::string& path, const std::string& key, std::string_view key_setting);

/// A file whose name fits a pattern, and what each `*` stands for.
struct Match {
  std::string path;
  std::vector<std::string> wildcards;
};

/// In the order of their names' bytes. Only `*` in `pattern` is special; it stays within a name,
/// and passes over hidden files. It rejects a pattern that nothing fits.
std::vector<Match> find_matches(const std::string& folder, const std::string& pattern);

}  // namespace tilewise
