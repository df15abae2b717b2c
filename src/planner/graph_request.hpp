#pragma once

#include <optional>
#include <string_view>

#include "base/shape.hpp"

namespace tilewise {

/// The scalar input that counts training steps, and so keys the random layers.
inline constexpr std::string_view step_input = "step";

/// The scalar input that says where a micro-batch begins within its mini-batch.
inline constexpr std::string_view first_sample_input = "first sample";

/// Ends the names of the variables that accumulate gradients. They are 0 between steps.
inline constexpr std::string_view gradient_suffix = " gradient";

enum class Purpose : std::uint8_t {
  /// Outputs the objective, then each metric's mean over the mini-batch.
  evaluate,
  /// Those, then the gradient of each trained weights object.
  differentiate,
  /// Outputs as `evaluate` does, and updates weights, statistics and optimizer state. Further
  /// outputs are the gradients that each dump_gradients callback sees.
  train,
  /// For a micro-batch: outputs as `evaluate` does, and adds to the stored gradients.
  accumulate,
  /// Updates from the stored gradients as `train` does, and clears them.
  apply,
  /// Outputs as `evaluate` does, and then each of K-FAC's factors over the mini-batch.
  curvature,
};

/// What a graph outputs about a layer, for callbacks.
enum class LayerProbe : std::uint8_t {
  outputs,
  /// The first output, and of a volume just the middle along its depth.
  slice,
  /// For each sample, 0 if all outputs are finite, and else NaN.
  health,
  /// The objective's gradient with respect to each input.
  error_signals,
};

struct GraphRequest {
  Purpose purpose = Purpose::evaluate;
  /// Whether layers such as dropout behave as in training.
  bool is_training = false;
  Index batch = 1;
  /// The layers to probe. Their outputs come last.
  Names layers;
  /// For a micro-batch, the size of its mini-batch.
  std::optional<Index> whole_batch;
  LayerProbe probe = LayerProbe::outputs;
  /// Layers that are frozen for now, besides those that always are.
  Names frozen;

  auto operator<=>(const GraphRequest&) const = default;
};

}  // namespace tilewise
