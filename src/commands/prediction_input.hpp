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
  /// The least size from `space` up at which a dense model gives an output for each voxel.
  Shape size_that_fits(const Shape& space) const;
  /// The samples after the reader's transforms, at their own size.
  Dataset uncropped(const PredictionFile& input, Notices& notices) const;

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
  PredictionInput(const TrainedModel& trained, const PredictionFile& input, Notices& notices);

  std::shared_ptr<const Dataset> dataset;
  /// The output region, for all samples, that is left once the padding is cropped.
  Box wanted;
};

}  // namespace tilewise
