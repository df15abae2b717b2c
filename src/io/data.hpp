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
  /// The memory that it takes on each rank.
  Index held_bytes = 0;
  Index batch_size = 1;

  /// The places in a pass of each mini-batch. The last may be short.
  Interval batch(Mode mode, Index index) const;
  Index batches(Mode mode) const;
};

/// Opens every reader, and picks the samples of each mode.
Data load_data(const Experiment& experiment, RandomStream stream, Notices& notices);

}  // namespace tilewise
