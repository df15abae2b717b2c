#include "io/volume_writer.hpp"

#include <absl/strings/match.h>
#include <filesystem>
#include <ranges>
#include "io/formats/compression.hpp"
#include "io/formats/format_libraries.hpp"
#include "io/formats/hdf5.hpp"
#include "io/formats/image.hpp"
#include "io/formats/nifti.hpp"
#include "io/formats/numpy.hpp"
#include "io/formats/ome_zarr.hpp"
#include "io/formats/raw.hpp"
#include "io/formats/text_headers.hpp"
#include "io/formats/zarr.hpp"

namespace tilewise {

namespace fs = std::filesystem;

namespace {

constexpr Index most_slab_entries = Index{1} << 23;

/// The first that fits applies.
constexpr std::array<std::pair<std::string_view, Format>, 14> written_suffixes = {
    {{".npy", Format::npy},
     {".h5", Format::hdf5},
     {".hdf5", Format::hdf5},
     {".hdf", Format::hdf5},
     {".he5", Format::hdf5},
     {".ome.zarr", Format::ome_zarr},
     {".zarr", Format::zarr},
     {".nii", Format::nifti},
     {".nii.gz", Format::nifti_gz},
     {".nrrd", Format::nrrd},
     {".mha", Format::metaimage},
     {".tif", Format::tiff},
     {".tiff", Format::tiff},
     {".png", Format::image}}};

std::string without_final_slash(const std::string& path) {
  return path.substr(0, path.find_last_not_of('/') + 1);
}

Format required_format(const std::string& path) {
  if (const std::optional<Format> format = format_to_write(path)) return *format;
  reject(
      "cannot write '{}'. End the name with .npy, .h5, .zarr, .ome.zarr, .nii, .nii.gz, .nrrd, "
      ".mha, .tif or .png.",
      path);
}

bool is_folder_format(Format format) {
  return format == Format::zarr || format == Format::ome_zarr;
}

}  // namespace

std::optional<Format> format_to_write(const std::string& path) {
  for (const auto& [suffix, format] : written_suffixes) {
    if (absl::EndsWithIgnoreCase(without_final_slash(path), suffix)) return format;
  }
  return std::nullopt;
}

void reserve_volume(OutputFiles& outputs, const std::string& path, const std::string& use) {
  const Format format = required_format(path);
  const fs::path target = without_final_slash(path);
  const bool is_alike =
      is_folder_format(format)
          ? is_zarr_array(target) || (format == Format::ome_zarr && is_zarr_group(target))
          : fs::is_regular_file(target);
  if (fs::exists(target) && !is_alike)
    reject("'{}' exists, and is not a volume of that format. Choose another path.", path);
  make_folder(target.parent_path());
  outputs.reserve(target, use, "", is_folder_format(format));
}

VolumeWriter::VolumeWriter(Communicator& ranks, const OutputFiles& outputs, const std::string& path,
                           VolumeHeader header)
    : ranks_(ranks),
      outputs_(outputs),
      format_(required_format(path)),
      header_(std::move(header)),
      order_(row_major_order(count_of(header_.shape))) {
  if (has_x_first(format_)) std::ranges::reverse(order_);
  ranks_.together([&] { offset_ = begin(without_final_slash(path)); });
  drafts_ = ranks_.broadcast(drafts_);
  offset_ = static_cast<Index>(ranks_.combine_all(static_cast<double>(offset_), Reduction::max));
  file_ = std::make_unique<SharedFile>(
      ranks_, drafts_[0],
      SharedFile::Array{select(header_.shape, order_), header_.encoding.size, offset_});
}

VolumeWriter::~VolumeWriter() {
  // A failure on one rank aborts the others before they can clean up.
  if (std::uncaught_exceptions() == 0) return;
  std::error_code ignored;
  for (const std::string& path : drafts_) fs::remove_all(path, ignored);
}

Index VolumeWriter::begin(const std::string& path) {
  auto& [shape, encoding, geometry, like, recipe] = header_;
  std::string start;
  if (format_ == Format::npy) start = npy_header(shape, encoding);
  if (is_nifti(format_)) start = nifti_header(shape, encoding, like, geometry);
  if (format_ == Format::nrrd && geometry) start = nrrd_header(shape, encoding, *geometry);
  if (format_ == Format::metaimage && geometry)
    start = metaimage_header(shape, encoding, *geometry);
  if (format_ == Format::image && (shape.size() != 2 || encoding.size != 1))
    reject(
        "'{}' can hold a 2-D mask of up to 256 classes, and not {} of {}. Choose another format.",
        path, format_shape(shape), encoding.spelling().substr(1));
  if (ranks_.rank() > 0) return 0;
  plain_ = std::make_unique<Draft>(path);
  drafts_ = {plain_->path()};
  if (format_ != Format::npy && format_ != Format::hdf5 && format_ != Format::nifti &&
      format_ != Format::metaimage) {
    packed_ = std::make_unique<Draft>(path);
    drafts_.push_back(packed_->path());
  }
  if (is_folder_format(format_)) make_folder(drafts_[1]);
  write_durably(drafts_[0], start);
  return format_ == Format::hdf5 ? create_hdf5(drafts_[0], "prediction", shape, encoding)
                                 : std::ssize(start);
}

void VolumeWriter::put(const Volume& tile, const Box& box) {
  const bool is_empty = volume(box) == 0;
  const Volume stored = is_empty ? tile : rearranged(tile, order_);
  const Box own = is_empty ? Box() : select(box, order_);
  file_->put(own, [&](const Box& part) {
    return encode(header_.encoding, stored.values<double>(within(part, own)));
  });
  file_->check();
}

void VolumeWriter::put_all(const Volume& whole) {
  for_each_slab(whole_box(header_.shape), order_, most_slab_entries, [&](const Box& slab) {
    std::vector<float> values;
    const Box stored = select(slab, order_);
    ranks_.on_first_rank([&] { values = rearranged(whole, order_).values<float>(stored); });
    const Volume tile =
        volume_in_memory("", shape_of(stored), {}, {nullptr, std::as_bytes(std::span(values))});
    put(rearranged(tile, inverse(order_)), ranks_.rank() == 0 ? slab : Box(1));
  });
}

void VolumeWriter::pack() const {
  const auto& [shape, encoding, geometry, like, recipe] = header_;
  const std::string& target = drafts_[1];
  const Volume whole =
      raw_volume(drafts_[0], select(shape, order_), encoding,
                 plain_bytes(std::make_shared<const OpenFile>(drafts_[0])), offset_);
  if (is_folder_format(format_)) {
    const bool is_ome = format_ == Format::ome_zarr;
    write_zarr(is_ome ? target + "/0" : target, whole, encoding, ranks_.rank(), ranks_.size(),
               is_ome ? '/' : '.');
    if (is_ome && geometry && ranks_.rank() == 0)
      write_ome_group(target, count_of(shape), *geometry);
    return;
  }
  if (ranks_.rank() > 0) return;
  if (format_ == Format::tiff && geometry) {
    Axes axes = axis_range(0, count_of(shape));
    if (geometry->axes.size() == 2) axes.insert(axes.end() - 2, new_axis);
    if (axes.size() == 3) axes.insert(axes.begin(), new_axis);
    format_libraries().write_tiff(target, rearranged(whole, axes), encoding, *geometry);
  } else if (format_ == Format::image) {
    const std::vector<float> pixels = whole.values<float>(whole_box(shape));
    write_durably(target, as_png({shape[0], shape[1], 1, {pixels.begin(), pixels.end()}}));
  } else {
    gzip_file(drafts_[0], target, format_ == Format::nrrd ? offset_ : 0);
  }
  OpenFile(target, OpenFile::Access::write).finish();
}

void VolumeWriter::finish() {
  file_->finish();
  ranks_.together([&] {
    if (drafts_.size() > 1) pack();
  });
  ranks_.on_first_rank([&] {
    if (is_folder_format(format_)) sync_folder(drafts_[1]);
    outputs_.commit(packed_ ? *packed_ : *plain_, header_.recipe);
  });
}

}  // namespace tilewise
