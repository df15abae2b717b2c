#pragma once

#include "commands/prediction_input.hpp"
#include "commands/predictor.hpp"

namespace tilewise {

/// One checkpoint's model, on an engine of its own. It is compiled anew for each size of samples.
class ScanPredictor {
 public:
  /// All ranks construct theirs together. The model may take `memory_limit`.
  ScanPredictor(const Invocation& call, const std::string& path, const Placement& placement,
                std::optional<Index> memory_limit);

  const TrainedModel& trained() const { return *trained_; }
  const Checkpoint& checkpoint() const { return checkpoint_; }
  /// Opens the engine, and returns the line that says so.
  std::string start();
  /// Compiles if need be, and returns a predictor that has all samples of the data set.
  Predictor& prepare(const std::shared_ptr<const Dataset>& dataset, Index batch_size);
  /// After a failure, which may have left it in any state.
  void reset() { predictor_.reset(); }
  Index batch_size() const { return experiment_.root.trainer().mini_batch_size(); }

 private:
  Options options_;
  std::unique_ptr<Engine> engine_;
  Invocation call_;
  Checkpoint checkpoint_;
  Experiment experiment_;
  std::unique_ptr<TrainedModel> trained_;
  std::optional<Predictor> predictor_;
};

}  // namespace tilewise
