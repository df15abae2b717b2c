#pragma once

#include "data/readers/input.hpp"
#include "lbann/model/model.hpp"
#include "train/checkpointing/snapshot.hpp"

namespace tilewise {

/// A checkpoint's model, pruned to one output. It keeps references to the arguments.
struct TrainedModel {
  /// The definition's first reader is the training's. An empty `layer` stands for what the
  /// objective compares with the labels.
  TrainedModel(const Checkpoint& stored, const Experiment& definition, const Placement& where,
               const std::string& layer, bool picks_classes, Notices& notices);

  /// The output's shape for samples of another. It rejects one that the layers or weights refuse.
  Shape output_for(const Shape& sample) const;
  FieldShapes fields_for(const Shape& sample) const;

  const Checkpoint& checkpoint;
  const Experiment& experiment;
  const proto::Reader& reader;
  Placement placement;
  FieldShapes fields;
  Target target;
  /// As it was trained.
  Model model;
  /// Its output has the sample's spatial axes.
  bool is_dense = false;
};

/// One input, at a size that the model takes.
struct PredictionInput {
  PredictionInput(const TrainedModel& trained, const std::string& path, const std::string& key,
                  Notices& notices);

  PredictionFile input;
  std::shared_ptr<const Dataset> dataset;
  /// The output region, for all samples, that is left once the padding is cropped.
  Box wanted;
  /// The axes of that region which the file gets, in the file's order.
  Axes written_axes(bool picks_classes, bool is_dense, bool has_channels_last) const;
};

}  // namespace tilewise
