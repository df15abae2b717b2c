#pragma once

#include "io/data.hpp"
#include "model/model.hpp"
#include "runtime/runtime.hpp"

namespace tilewise {

/// A model with its weights and data on one rank, ready to run any mini-batch.
class Learner {
 public:
  Learner(Model& definition, Data& samples, Runtime& engine);

  /// Gives every weights object its first values.
  void initialize_weights();

  /// The places in a pass of each mini-batch. The last may be short.
  Interval batch(Mode mode, Index index) const;
  Index batches(Mode mode) const;

  /// Compiles on first use. There is a plan for each purpose, mode and mini-batch size.
  Plan& plan(Purpose purpose, Mode mode, Index batch_size);
  /// Returns the plan, which holds the outputs.
  const Plan& run(Purpose purpose, Mode mode, Interval places);

  Model& model;
  Data& data;
  Runtime& runtime;
  /// The training steps so far.
  Index step = 0;

 private:
  Index batch_size_;
  std::map<GraphRequest, Plan> plans_;
};

}  // namespace tilewise
