#pragma once

#include "io/data.hpp"
#include "planner/arrangement.hpp"
#include "runtime/runtime.hpp"

namespace tilewise {

/// A model with its weights and data on one rank, ready to run any mini-batch.
class Learner {
 public:
  Learner(Model& definition, Data& samples, Runtime& engine, Arrangement arrangement);

  /// Gives every weights object its first values.
  void initialize_weights();

  /// Compiles and takes memory now for what would otherwise wait for its first use. There is a plan
  /// for each purpose, mode and number of samples.
  void prepare(const std::vector<GraphRequest>& workload);

  /// Runs the samples at some places of a pass, and returns the graph's outputs for all of them.
  std::vector<Array> run(Purpose purpose, Mode mode, Interval places);

  /// Each output of each of some layers, for those samples.
  std::vector<Array> outputs_of(const Names& layers, Mode mode, Interval places);

  Model& model;
  Data& data;
  Runtime& runtime;
  /// The training steps so far.
  Index step = 0;

 private:
  Plan& plan(const GraphRequest& request);
  const Plan& run_part(const Part& part, Mode mode, Interval places);

  Arrangement arrangement_;
  std::map<GraphRequest, Plan> plans_;
};

}  // namespace tilewise
