#pragma once

#include "lbann/model/alternation.hpp"
#include "lbann/model/strategy.hpp"
#include "lbann/model/wiring.hpp"
#include "scalar/philox.hpp"
#include "schema/algorithm.hpp"

namespace tilewise {

/// The one output of a model that only predicts.
struct Target {
  std::string layer;
  /// In place of the layer's channels, the number of the greatest.
  bool picks_classes = false;
};

/// What an experiment says about its model, before any layer is lowered.
struct ModelDefinition {
  /// It keeps a reference to `source`.
  ModelDefinition(const Experiment& source, std::map<std::string, Shape> field_shapes,
                  const Placement& placement, std::optional<Target> output, Notices& notices);

  bool uses(Device device) const { return std::ranges::count(devices, device) > 0; }

  const Experiment* experiment;
  Algorithm algorithm;
  Alternation alternation;
  /// The sample shape of each field that the data has.
  std::map<std::string, Shape> fields;
  std::optional<Target> target;
  Wiring wiring;
  /// By layer number.
  std::vector<int> grids;
  std::vector<Device> devices;
};

/// The source of all of a trainer's random numbers. Each use takes a stream of its own, by name.
RandomStream trainer_stream(const proto::Trainer& trainer);
/// The same, but another for each further trainer of a job, unless they are to start alike.
RandomStream trainer_stream(const Experiment& experiment);

}  // namespace tilewise
