#include "io/formats/volume_file.hpp"

#include <glob.h>
#include <filesystem>
#include <ranges>
#include <regex>
#include "base/text.hpp"
#include "io/formats/hdf5.hpp"
#include "io/formats/image.hpp"
#include "io/formats/nifti.hpp"
#include "io/formats/numpy.hpp"
#include "io/formats/zarr.hpp"

namespace tilewise {

namespace {

using Suffix = std::pair<std::string_view, Format>;
constexpr std::array<Suffix, 12> suffixes = {{{".npy", Format::npy},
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
                                              {".jpeg", Format::image}}};

std::string name_of_file(const std::string& path) {
  return std::filesystem::path(path.substr(0, path.find_last_not_of('/') + 1)).filename();
}

const Suffix& suffix_of(const std::string& path) {
  std::string name = name_of_file(path);
  for (char& letter : name)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  for (const Suffix& suffix : suffixes) {
    if (name.ends_with(suffix.first)) return suffix;
  }
  reject("the name '{}' does not tell its format. End it with one of {}.", path,
         fmt::join(std::views::keys(suffixes), " "));
}

}  // namespace

Format format_of(const std::string& path) {
  return is_zarr_array(path) ? Format::zarr : suffix_of(path).second;
}

std::string stem_of(const std::string& path) {
  const std::string name = name_of_file(path);
  if (is_zarr_array(path)) return std::filesystem::path(name).stem();
  return name.substr(0, name.size() - suffix_of(path).first.size());
}

Volume open_volume(const std::string& path, const std::string& key, std::string_view key_setting) {
  const std::string remedy = fmt::format("Name the array in {}.", key_setting);
  const Format format = format_of(path);
  if (format == Format::hdf5) return open_hdf5(path, key, remedy);
  if (format == Format::zarr) return open_zarr(path, key, remedy);
  if (format == Format::npz) return load_npz(path, key, remedy).as_volume();
  if (!key.empty())
    reject("'{}' holds one array, which has no name. Remove {}.", path, key_setting);
  if (format == Format::image) return open_image(path);
  return format == Format::npy ? open_npy_volume(path) : open_nifti(path);
}

std::vector<Match> find_matches(const std::string& folder, const std::string& pattern) {
  namespace fs = std::filesystem;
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
  return matches;
}

}  // namespace tilewise
