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
  /// A GPU is sent the samples at `next` meanwhile.
  std::vector<Array> run(Purpose purpose, Mode mode, Interval places, Interval next = {});

  /// Each output of each of some layers, for those samples.
  std::vector<Array> outputs_of(const Names& layers, Mode mode, Interval places);

  Model& model;
  Data& data;
  Runtime& runtime;
  /// The training steps so far.
  Index step = 0;

 private:
  /// Everything that the inputs of one run depend on, within a pass.
  struct Turn {
    Plan* plan = nullptr;
    Mode mode = Mode::train;
    /// The place of the mini-batch in the pass, and of this run's samples in the mini-batch.
    Index place = 0;
    Index first_sample = 0;
    Index step = 0;

    bool operator==(const Turn&) const = default;
  };

  Plan& plan(const GraphRequest& request);
  Turn turn_of(const Part& part, Mode mode, Interval places);
  void feed(const Turn& turn, const std::string& name, const Shape& shape, const Layout& box,
            std::byte* target);
  const Plan& run_turn(const Turn& turn);
  void read_ahead(const Turn& turn);

  Arrangement arrangement_;
  std::map<GraphRequest, Plan> plans_;
  Turn ahead_;
  Index ticket_ = 0;
};

}  // namespace tilewise
