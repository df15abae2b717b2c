#pragma once

#include "data/readers/reader.hpp"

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
};

/// `trained` is the shape of a sample in training. `key` overrides the reader's.
PredictionFile open_input(const std::string& path, const std::string& key,
                          const proto::Reader& reader, const Shape& trained);

/// The file's samples after the reader's transforms. Draw them with `is_plain` set.
Dataset dataset_of(const PredictionFile& input, const proto::Reader& reader, Notices& notices);

}  // namespace tilewise
