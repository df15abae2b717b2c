#include <cmath>
#include <filesystem>
#include <map>
#include <mutex>
#include <numeric>

#include "io/libraries/dicom_file.hpp"

namespace tilewise::libraries {
namespace {

using Vector = VoxelAffine::Vector;

/// How far a slice may lie from its place on an even grid, in steps. Headers round positions.
constexpr double position_slack = 0.1;

std::string file_name(const DicomSlice& slice) {
  return std::filesystem::path(slice.path).filename();
}

bool are_close(const std::vector<double>& a, const std::vector<double>& b) {
  return std::ranges::equal(a, b, [](double x, double y) { return std::abs(x - y) < 1e-3; });
}

/// The headers of all images of the series that the key selects, merged.
DicomHeader find_series(const ScanRequest& request) {
  Names paths = {request.path};
  if (std::filesystem::is_directory(request.path)) {
    paths.clear();
    for (const auto& entry : std::filesystem::directory_iterator(request.path)) {
      if (is_dicom_file(entry.path())) paths.push_back(entry.path());
    }
    std::ranges::sort(paths);
  }
  std::map<std::string, std::vector<DicomHeader>> all;
  for (const std::string& path : paths) {
    DicomHeader header = read_dicom_header(path);
    if (!header.slices.empty()) all[header.series_uid].push_back(std::move(header));
  }
  if (all.empty()) reject("'{}' has no DICOM image.", request.path);
  Names listed;
  const std::string& key = request.key;
  std::erase_if(all, [&](const auto& entry) {
    const DicomHeader& first = entry.second[0];
    listed.push_back(fmt::format("{} \"{}\" ({} file(s), {})", first.series_number,
                                 first.description, entry.second.size(), first.series_uid));
    return !key.empty() && key != first.series_uid && key != first.series_number &&
           key != first.description;
  });
  if (all.size() != 1)
    reject("'{}' has {} series{}: {}. {} A series goes by its number, description or UID.",
           request.path, listed.size(),
           key.empty() ? "" : fmt::format(", of which {} fit '{}'", all.size(), key),
           fmt::join(listed, ", "), request.remedy);
  const std::vector<DicomHeader>& files = all.begin()->second;
  DicomHeader series{.shape = files[0].shape};
  const DicomSlice& first = files[0].slices[0];
  for (const DicomHeader& file : files) {
    for (const DicomSlice& slice : file.slices) {
      if (file.shape != series.shape || !are_close(slice.orientation, first.orientation) ||
          !are_close(slice.pixel_spacing, first.pixel_spacing) ||
          slice.position.size() != first.position.size())
        reject(
            "the series in '{}' is no volume: '{}' and '{}' differ in size, pixel spacing or "
            "orientation. Move localizers out of it.",
            request.path, file_name(first), file_name(slice));
      series.slices.push_back(slice);
    }
  }
  return series;
}

/// Sorts the slices along their normal, and returns the step from one to the next.
Vector sort_by_position(std::vector<DicomSlice>& slices, const std::string& path) {
  const std::vector<double> o = slices[0].orientation;
  const Vector normal = {o[1] * o[5] - o[2] * o[4], o[2] * o[3] - o[0] * o[5],
                         o[0] * o[4] - o[1] * o[3]};
  const auto height = [&](const DicomSlice& slice) {
    return std::inner_product(normal.begin(), normal.end(), slice.position.begin(), 0.0);
  };
  std::ranges::stable_sort(slices, {}, height);
  const int gaps = count_of(slices) - 1;
  Vector step = normal;
  for (int k = 0; k < 3; ++k) {
    step[k] = gaps > 0 ? (slices.back().position[k] - slices[0].position[k]) / gaps
                       : normal[k] * (slices[0].thickness > 0 ? slices[0].thickness : 1);
  }
  if (gaps == 0) return step;
  const auto gap_after = [&](int i) { return height(slices[i + 1]) - height(slices[i]); };
  const auto [narrowest, widest] = std::ranges::minmax(axis_range(0, gaps), {}, gap_after);
  if (gap_after(narrowest) < 1e-3)
    reject(
        "the series in '{}' has two slices at one position, in '{}' and '{}'. It has copies, or "
        "several times or echoes: keep one of each.",
        path, file_name(slices[narrowest]), file_name(slices[narrowest + 1]));
  const double length = std::hypot(step[0], step[1], step[2]);
  for (int i = 1; i < gaps; ++i) {
    const auto off = [&](int k) {
      return slices[i].position[k] - slices[0].position[k] - i * step[k];
    };
    if (std::hypot(off(0), off(1), off(2)) <= position_slack * length) continue;
    reject(
        "the series in '{}' has a missing slice, or is unevenly spaced: '{}' and '{}' are {:.4g} "
        "mm apart, but others {:.4g} mm. Export it again whole, or resample it.",
        path, file_name(slices[widest]), file_name(slices[widest + 1]), gap_after(widest),
        gap_after(narrowest));
  }
  return step;
}

/// Sorts the slices, and returns the geometry of an array of slices, rows and columns.
Geometry arrange_slices(std::vector<DicomSlice>& slices, const std::string& path) {
  const DicomSlice first = slices[0];
  const std::vector<double> pixel = joined(first.pixel_spacing, {0, 0});
  if (first.position.empty() || first.orientation.empty() || first.pixel_spacing.empty()) {
    std::ranges::stable_sort(slices, {}, &DicomSlice::instance);
    const auto gap =
        std::ranges::adjacent_find(slices, [](const DicomSlice& a, const DicomSlice& b) {
          return a.path != b.path && b.instance != a.instance + 1;
        });
    if (gap != slices.end())
      reject(
          "the series in '{}' has no positions, and a missing slice: instance {} follows {}. "
          "Export it again whole.",
          path, gap[1].instance, gap->instance);
    return Geometry::of_grid({0, 1, 2}, {first.thickness, pixel[0], pixel[1]}, {}, "millimeter");
  }
  VoxelAffine affine{{sort_by_position(slices, path)}};
  for (int k = 0; k < 3; ++k) {
    affine.steps[1][k] = first.orientation[3 + k] * pixel[0];
    affine.steps[2][k] = first.orientation[k] * pixel[1];
    affine.origin[k] = slices[0].position[k];
  }
  return Geometry::of_lps({0, 1, 2}, affine);
}

}  // namespace

Scan open_dicom(const ScanRequest& request) {
  DicomHeader series = find_series(request);
  const Geometry geometry = arrange_slices(series.slices, request.path);
  const std::string name = name_in_file(request.key, request.path);
  const Shape shape = joined({std::ssize(series.slices)}, series.shape);
  require_sane_shape(shape, name);
  struct LastFile {
    std::mutex guard;
    std::string path;
    Volume pixels;
  };
  const auto read = [all = std::make_shared<const DicomHeader>(std::move(series)),
                     last = std::make_shared<LastFile>()](const Box& box, const Landing& landing) {
    const std::scoped_lock lock(last->guard);
    for (Box plane = box; plane[0].begin < box[0].end; ++plane[0].begin) {
      plane[0].end = plane[0].begin + 1;
      const DicomSlice& slice = all->slices[plane[0].begin];
      if (last->path != slice.path) last->pixels = read_dicom_pixels(slice.path);
      last->path = slice.path;
      if (drop_front(last->pixels.shape) != all->shape || slice.frame >= last->pixels.shape[0])
        reject("the pixels of '{}' do not have the size that its header gives. Export it again.",
               slice.path);
      Box frame = plane;
      frame[0] = {slice.frame, slice.frame + 1};
      const Landing place = landing.of(plane, box);
      last->pixels.read(frame, place);
      if (slice.slope != 1 || slice.intercept != 0)
        place.change(shape_of(plane), [&](double x) { return x * slice.slope + slice.intercept; });
    }
  };
  // One file of one frame is an image.
  Axes axes = axis_range(shape[0] == 1 && !std::filesystem::is_directory(request.path) ? 1 : 0, 3);
  if (shape[3] > 1) axes.push_back(3);
  return Scan{{name, shape, read}, geometry, 3}.rearranged(axes);
}

}  // namespace tilewise::libraries
