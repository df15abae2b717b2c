#include "data/readers/input.hpp"

#include "data/readers/volumes.hpp"
#include "io/formats/image.hpp"
#include "io/formats/numpy.hpp"
#include "io/formats/volume_file.hpp"
#include "io/formats/zarr.hpp"

namespace tilewise {

namespace {

std::string key_of(const proto::Reader& reader) {
  return reader.name() == "numpy_npz"
             ? "data"
             : or_default(reader.volumes().data_key(), reader.hdf5_key_data());
}

Pixels pixels_of(const proto::Reader& reader) {
  if (reader.name() == "imagenet") return Pixels::bgr;
  return reader.name() == "cifar10" ? Pixels::rgb : Pixels::none;
}

Scan open_for_reader(const std::string& path, std::string key, const proto::Reader& reader,
                     std::string_view key_setting) {
  const Format format = format_of(path);
  const bool is_zarr = format == Format::zarr || format == Format::zarr_zip;
  if (key.empty() && (format == Format::npz || format == Format::hdf5 || format == Format::netcdf ||
                      (is_zarr && !has_array_at_root(path))))
    key = key_of(reader);
  return open_scan(path, key, key_setting).with_channels_last();
}

/// The values as the reader would give them.
Volume as_reader_would(Volume found, const std::string& path, const std::string& key,
                       const proto::Reader& reader, Index channels) {
  const Format format = format_of(path);
  const bool is_archive = format == Format::npz;
  if (format == Format::image && pixels_of(reader) != Pixels::none) found = open_photo(path);
  if (format == Format::image && reader.name() == "imagenet") return flipped(found, 0);
  if (format == Format::image && channels == 3) found = in_three_planes(found);
  const double factor = reader.scaling_factor_int16();
  if (reader.name() != "numpy_npz" || factor == 0 || factor == 1) return found;
  if (!is_archive && format != Format::npy)
    reject("the model's reader scales int16, so its input must be .npy or .npz, and not '{}'.",
           path);
  const Encoding encoding =
      (is_archive ? load_npz(path, or_default(key, key_of(reader)), "") : open_npy(path))
          .encoding();
  return encoding.kind == 'i' && encoding.size == 2
             ? changed(found, [=](double x) { return x * factor; })
             : found;
}

/// The axes left after squeezing as the reader does. A stack of samples keeps all its axes.
Axes kept_axes(const Shape& shape, int rank, Index channels, bool is_nifti_file,
               bool has_channels_last) {
  const bool is_stack = rank > 1 && !(is_nifti_file && shape[0] > 1 && rank == 3) &&
                        count_of(shape) == rank + 1 &&
                        shape[has_channels_last ? rank : 1] == channels;
  Axes axes = used_axes(shape, rank - 1, has_channels_last);
  if (rank == 1 || is_stack || count_of(axes) != rank) return axis_range(0, count_of(shape));
  return axes;
}

/// `space` lists the file's axes that are the sample's spatial axes.
Reorientation reorientation_for(const Scan& scan, const Axes& space, const proto::Reader& reader) {
  const std::optional<VoxelAffine> affine = scan.affine();
  const std::string stored = affine ? orientation_of(*affine) : "";
  if (stored.empty() || space.empty() || space.back() >= 3) return {};
  std::string letters;
  for (const int axis : space) letters += stored[axis];
  return Reorientation::between(letters, reader.volumes().orientation());
}

PredictionFile input_of(const Scan& scan, const std::string& path, const std::string& key,
                        const proto::Reader& reader, const Shape& trained) {
  const Format format = format_of(path);
  const int rank = count_of(trained);
  const Index channels = pixels_of(reader) == Pixels::none ? trained[0] : 3;
  const bool names_axes = is_nifti(format) || scan.channel_axis;
  PredictionFile input{.has_channels_last = names_axes || (format != Format::image &&
                                                           reader.volumes().channels_last()),
                       .path = path,
                       .format = format,
                       .names_axes = names_axes};
  const Volume stored = as_reader_would(scan.volume, path, key, reader, channels);
  const Axes kept =
      kept_axes(stored.shape, rank, channels, is_nifti(format), input.has_channels_last);
  const Volume found = rearranged(stored, kept);
  const int spare = count_of(found.shape) - rank;
  const bool lacks_channels =
      rank > 1 && channels == 1 && format != Format::image &&
      (spare < 0 || (spare == 0 && !is_nifti(format) &&
                     found.shape[input.has_channels_last ? rank - 1 : 0] != 1));
  input.has_channel_axis = !lacks_channels && (!scan.channel_axis || channels > 1);
  const int sample_axes = spare + (lacks_channels ? 1 : 0);
  input.has_sample_axis = sample_axes == 1;

  Axes axes = axis_range(0, count_of(found.shape));
  if (!input.has_sample_axis) axes.insert(axes.begin(), new_axis);
  if (lacks_channels) {
    axes.insert(axes.begin() + 1, new_axis);
  } else if (input.has_channels_last && axes.size() > 1) {
    std::rotate(axes.begin() + 1, axes.end() - 1, axes.end());
  }
  input.stack = rearranged(found, axes);
  if (sample_axes < 0 || sample_axes > 1 || (rank > 1 && input.stack.shape[1] != channels)) {
    reject(
        "{} has the shape {}, but the model was trained on samples of {}, with the channels first. "
        "Give it one such sample, or a stack of them.",
        found.name, format_shape(found.shape), format_shape(trained));
  }
  input.reorientation =
      reorientation_for(scan, select(kept, Axes(axes.begin() + 2, axes.end())), reader);
  input.stack = input.reorientation.apply(input.stack);
  if (scan.geometry) input.geometry = scan.geometry->rearranged(kept).rearranged(axes);
  return input;
}

}  // namespace

std::optional<Geometry> PredictionFile::turned_geometry() const {
  if (!geometry) return std::nullopt;
  return geometry->turned(reorientation, reorientation.inverse().apply(stack.shape));
}

PredictionFile open_input(const std::string& path, const std::string& key,
                          const proto::Reader& reader, const Shape& trained) {
  return input_of(open_for_reader(path, key, reader, "--input-key"), path, key, reader, trained);
}

PredictionFile open_input(const std::string& path, const std::string& key, int space,
                          Index channels, const std::string& orientation) {
  if (!orientation.empty() && !is_orientation(orientation))
    reject("orientation is \"{}\". Use one letter from each of RL, AP and SI, as in \"RAS\".",
           orientation);
  proto::Reader reader;
  reader.mutable_volumes()->set_orientation(orientation);
  const Scan scan = open_for_reader(path, key, reader, "key=");
  if (!orientation.empty() && !scan.affine())
    reject("{} has no orientation, so it cannot be turned to {}.", scan.volume.name, orientation);
  const Shape& shape = scan.volume.shape;
  if (space == 0)
    space = scan.geometry
                ? count_of(scan.geometry->axes)
                : std::min(count_of(shape) - (format_of(path) == Format::image ? 1 : 0), 3);
  if (count_of(shape) < space)
    reject("{} has the shape {}, but the network needs {} axes of space.", scan.volume.name,
           format_shape(shape), space);
  const bool is_nifti_file = is_nifti(format_of(path));
  const bool has_channels_last = is_nifti_file || scan.channel_axis;
  // A network of one channel takes a leading axis for its samples.
  const bool has_channels =
      count_of(shape) > (is_nifti_file && shape.size() == 3 && channels != shape[2] ? 3 : space);
  const Index own =
      !has_channels ? 1 : (has_channels_last ? shape.back() : shape[shape.size() - space - 1]);
  const bool follows_guess =
      (channels == 1 && !has_channels_last && count_of(shape) == space + 1) ||
      (channels == 3 && format_of(path) == Format::image);
  return input_of(
      scan, path, key, reader,
      joined({follows_guess ? channels : own}, drop_front(shape, count_of(shape) - space)));
}

Dataset dataset_of(const PredictionFile& input, const proto::Reader& reader, Notices& notices) {
  Dataset dataset{.size = input.stack.shape[0],
                  .open = [stack = input.stack](Draw draw) -> Sample {
                    return {{"samples", item_of(stack, draw.sample)}};
                  },
                  .pixels = pixels_of(reader)};
  finish_dataset(reader, {{}, 0, notices}, dataset);
  return dataset;
}

}  // namespace tilewise
