#pragma once

#include "io/readers/reader.hpp"

namespace tilewise {

/// A file that a trained model is applied to, read as the model's reader would.
struct PredictionFile {
  /// Samples, channels, space.
  Volume stack;
  /// How the file has them, for the prediction to follow.
  bool has_sample_axis = false;
  bool has_channel_axis = true;
  bool has_channels_last = false;
  /// What has turned the file's axes of space to the reader's orientation.
  Reorientation reorientation;
};

/// `trained` is the shape of a sample in training. `key` overrides the reader's.
PredictionFile open_input(const std::string& path, const std::string& key,
                          const proto::Reader& reader, const Shape& trained);

/// Its samples after the reader's transforms. They are to be drawn plain.
Dataset dataset_of(const PredictionFile& input, const proto::Reader& reader, Notices& notices);

}  // namespace tilewise
