#include "io/formats/volume_file.hpp"

#include <glob.h>
#include <filesystem>
#include <ranges>
#include <regex>
#include "base/open_file.hpp"
#include "base/text.hpp"
#include "io/formats/format_libraries.hpp"
#include "io/formats/hdf5.hpp"
#include "io/formats/image.hpp"
#include "io/formats/nifti.hpp"
#include "io/formats/numpy.hpp"
#include "io/formats/zarr.hpp"

namespace tilewise {

namespace {

namespace fs = std::filesystem;

using Suffix = std::pair<std::string_view, Format>;
constexpr std::array<Suffix, 18> suffixes = {{{".npy", Format::npy},
                                              {".npz", Format::npz},
                                              {".h5", Format::hdf5},
                                              {".hdf5", Format::hdf5},
                                              {".hdf", Format::hdf5},
                                              {".he5", Format::hdf5},
                                              {".zarr", Format::zarr},
                                              {".nii", Format::nifti},
                                              {".nii.gz", Format::nifti_gz},
                                              {".png", Format::image},
                                              {".jpg", Format::image},
                                              {".jpeg", Format::image},
                                              {".tif", Format::tiff},
                                              {".tiff", Format::tiff},
                                              {".nrrd", Format::nrrd},
                                              {".nhdr", Format::nrrd},
                                              {".mha", Format::metaimage},
                                              {".mhd", Format::metaimage}}};

std::string name_of_file(const std::string& path) {
  return fs::path(path.substr(0, path.find_last_not_of('/') + 1)).filename();
}

/// Null if the name has no known suffix.
const Suffix* suffix_of(const std::string& path) {
  std::string name = name_of_file(path);
  for (char& letter : name)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  const auto* found = std::ranges::find_if(
      suffixes, [&](const Suffix& suffix) { return name.ends_with(suffix.first); });
  return found == suffixes.end() ? nullptr : found;
}

bool is_netcdf_name(const fs::path& path) {
  return path.extension() == ".nc" || path.extension() == ".nc4";
}

bool is_dicom_folder(const std::string& path) {
  return fs::is_directory(path) &&
         std::ranges::any_of(fs::directory_iterator(path),
                             [](const fs::path& member) { return is_dicom_file(member); });
}

std::optional<Format> format_by_contents(const std::string& path) {
  if (is_zarr_group(path)) return Format::zarr;
  if (is_dicom_folder(path) || is_dicom_file(path)) return Format::dicom;
  if (!fs::is_regular_file(path)) return std::nullopt;
  if (!header_of_pair(path).empty()) return Format::nifti_pair;
  if (is_hdf5(path)) return Format::hdf5;
  const OpenFile file(path);
  const std::string start = file.read(0, std::min<Index>(file.size(), 6));
  if (start.starts_with("PK")) return Format::zarr_zip;
  if (start.starts_with("CDF")) return Format::netcdf;
  if (start.starts_with("II*") || start.starts_with("II+") ||
      start.starts_with(std::string_view("MM\0", 3)))
    return Format::tiff;
  if (start == "MATLAB")
    reject("'{}' is a MAT-file from before version 7.3. Save it with -v7.3.", path);
  return std::nullopt;
}

}  // namespace

Format format_of(const std::string& path) {
  if (is_zarr_array(path)) return Format::zarr;
  if (const Suffix* suffix = suffix_of(path)) return suffix->second;
  if (const std::optional<Format> format = format_by_contents(path)) return *format;
  if (fs::is_directory(path))
    reject("the folder '{}' is no Zarr store, and has no DICOM file.", path);
  reject("the name '{}' does not tell its format. End it with one of {}.", path,
         fmt::join(std::views::keys(suffixes), " "));
}

bool is_array_folder(const std::string& path) {
  return is_zarr_array(path) || is_zarr_group(path) || is_dicom_folder(path);
}

bool looks_like_scan(const std::string& path) {
  if (fs::is_directory(path)) return is_array_folder(path);
  return suffix_of(path) != nullptr || !header_of_pair(path).empty() || is_netcdf_name(path) ||
         path.ends_with(".zarr.zip");
}

std::string stem_of(const std::string& path) {
  std::string name = name_of_file(path);
  if (const Suffix* suffix = suffix_of(path))
    return name.substr(0, name.size() - suffix->first.size());
  if (is_dicom_folder(path)) return name;
  const fs::path stem = fs::path(name).stem();
  const bool has_two_suffixes = name.ends_with(".gz") || name.ends_with(".zarr.zip");
  return has_two_suffixes ? stem.stem() : stem;
}

Scan open_scan(const std::string& path, const std::string& key, std::string_view key_setting,
               Content content) {
  const OpenFile for_its_messages(path);
  const ScanRequest request{path, key, fmt::format("Name the array in {}.", key_setting), content};
  const Format format = format_of(path);
  switch (format) {
    case Format::hdf5: {
      const Volume stored = open_hdf5(path, key, request.remedy, content);
      return is_netcdf_name(path) ? format_libraries().complete_netcdf4(request, stored)
                                  : Scan{stored};
    }
    case Format::zarr:
    case Format::zarr_zip: return open_zarr(path, key, request.remedy, content);
    case Format::npz: return {load_npz(path, key, request.remedy).as_volume()};
    case Format::tiff: return format_libraries().open_tiff(request);
    case Format::dicom: return format_libraries().open_dicom(request);
    case Format::netcdf: return format_libraries().open_netcdf(request);
    default: break;
  }
  if (!key.empty())
    reject("'{}' holds one array, which has no name. Remove {}.", path, key_setting);
  switch (format) {
    case Format::image: return {content == Content::labels ? open_mask(path) : open_image(path)};
    case Format::npy: return {open_npy_volume(path)};
    case Format::nrrd: return format_libraries().open_nrrd(request);
    case Format::metaimage: return format_libraries().open_metaimage(request);
    default: return {open_nifti(path, content), nifti_geometry(path)};
  }
}

std::vector<Match> find_matches(const std::string& folder, const std::string& pattern) {
  const std::string plain =
      fs::path(pattern.substr(0, pattern.find_last_not_of('/') + 1)).lexically_normal();
  if (plain.find('*') == std::string::npos) return {{fs::path(folder) / plain}};
  glob_t found = {};
  const std::unique_ptr<glob_t, void (*)(glob_t*)> release(&found, globfree);
  const std::string wild = fs::path(escaped(folder, R"(\[?*)")) / escaped(plain, R"(\[?)");
  if (glob(wild.c_str(), GLOB_NOSORT, nullptr, &found) != 0) {
    reject("no file fits '{}'. Check the pattern; a relative one starts at the working directory.",
           (fs::path(folder) / plain).string());
  }
  const std::regex parts(
      "(?:^|/)" +
      std::regex_replace(escaped(plain, R"(\^$.+?()[]{}|)"), std::regex(R"(\*+)"), "([^/]*)") +
      "$");
  std::vector<Match> matches;
  for (const std::string path : std::span(found.gl_pathv, found.gl_pathc)) {
    std::smatch match;
    ensure(std::regex_search(path, match, parts), "a file does not fit the pattern that found it");
    matches.push_back({path, {match.begin() + 1, match.end()}});
  }
  std::ranges::sort(matches, {}, &Match::path);
  std::vector<Match> distinct;
  std::ranges::copy_if(matches, std::back_inserter(distinct), [&](const Match& file) {
    const std::string header = header_of_pair(file.path);
    return header == file.path || !std::ranges::binary_search(matches, header, {}, &Match::path);
  });
  return distinct;
}

}  // namespace tilewise
