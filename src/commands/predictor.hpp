#pragma once

#include "commands/invocation.hpp"
#include "train/step_runner.hpp"

namespace tilewise {

/// A model with a target, compiled for test samples of one shape. The engine must be open.
/// The weights start at zero, except for those `variables` that are sharded as the model needs.
class Predictor {
 public:
  Predictor(const Invocation& call, Model model, Data data, Shards variables = {});

  /// Takes other samples, if it is compiled for them.
  bool take(Data& data);
  /// Passes on this rank's tile of each mini-batch, with its box among all samples. It then
  /// releases the samples.
  void run(const TileSink& take_tile);
  /// The same for one mini-batch. The samples are released after the last.
  void run_batch(Index index, const TileSink& take_tile);

  StepRunner& runner() { return runner_; }

 private:
  Data data_;
  std::vector<GraphRequest> workload_;
  Model model_;
  StepRunner runner_;
};

}  // namespace tilewise
