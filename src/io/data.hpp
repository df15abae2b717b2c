#pragma once

#include <map>

#include "io/sampler.hpp"
#include "schema/experiment.hpp"
#include "schema/mode.hpp"

namespace tilewise {

/// An experiment's data.
struct Data {
  /// For the modes that have samples.
  std::map<Mode, Sampler> samplers;
  /// The sample shape of each field that every reader has.
  std::map<std::string, Shape> fields;
};

/// Opens every reader, and picks the samples of each mode.
Data load_data(const Experiment& experiment, RandomStream stream, Notices& notices);

}  // namespace tilewise
