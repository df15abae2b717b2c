#pragma once

#include "data/readers/reader.hpp"
#include "io/formats/volume_file.hpp"

namespace tilewise {

/// An input file for prediction, read in the same way as the model's reader reads its data.
struct PredictionFile {
  /// Axes: samples, channels, spatial axes.
  Volume stack;
  /// The file's layout, which the prediction follows.
  bool has_sample_axis = false;
  bool has_channel_axis = true;
  bool has_channels_last = false;
  /// Maps the file's spatial axes to the reader's orientation.
  Reorientation reorientation;
  std::string path;
  Format format = Format::npy;
  /// Of the stack before the reorientation.
  std::optional<Geometry> geometry;
  /// The format says which of its axes is the fastest one of space, so a prediction in another such
  /// format keeps that.
  bool names_axes = false;

  /// The geometry of the stack as it is.
  std::optional<Geometry> turned_geometry() const;
};

/// `trained` is the shape of a sample in training. `key` overrides the reader's.
PredictionFile open_input(const std::string& path, const std::string& key,
                          const proto::Reader& reader, const Shape& trained);
/// For a network with no reader, that has `space` axes of space. `channels` is a guess, or 0.
/// `orientation` may be empty, for the file's own.
PredictionFile open_input(const std::string& path, const std::string& key, int space,
                          Index channels, const std::string& orientation);

/// The file's samples after the reader's transforms. Draw them with `is_plain` set.
Dataset dataset_of(const PredictionFile& input, const proto::Reader& reader, Notices& notices);

}  // namespace tilewise
