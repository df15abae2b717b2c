#pragma once

#include "commands/scan_predictor.hpp"
#include "inference/prediction_writer.hpp"

namespace tilewise {

using Ensemble = std::vector<std::unique_ptr<ScanPredictor>>;

/// The mean over the windows, mirror images and members, on the grid of `input`. Each window is
/// split over the ranks, and rank 0 blends them, so only it can read the volume.
std::pair<PredictionType, Volume> predict_windows(const Invocation& call, Ensemble& members,
                                                  const PredictionFile& input);

/// What the sums of the windows may take of memory.
Index blending_bytes(const Options& options);

}  // namespace tilewise
