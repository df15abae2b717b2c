#pragma once

#include <map>
#include <set>

#include "io/cache.hpp"
#include "io/given.hpp"
#include "io/sampler.hpp"
#include "schema/experiment.hpp"
#include "schema/mode.hpp"

namespace tilewise {

/// Some places of one pass over the samples of a mode.
struct MiniBatch {
  Mode mode = Mode::train;
  Index pass = 0;
  Interval places;

  bool operator==(const MiniBatch&) const = default;
};

/// An experiment's data.
struct Data {
  /// Null for none.
  std::unique_ptr<SampleCache> cache;
  /// For the modes that have samples.
  std::map<Mode, Sampler> samplers;
  /// The sample shape of each field that every reader has.
  std::map<std::string, Shape> fields;
  /// The memory that it takes on each rank.
  Index held_bytes = 0;
  Index batch_size = 1;
  /// The last known number of classes, or 0.
  Index classes = 0;
  /// Unless it is 0, it replaces `batch_size` in training.
  Index training_batch_size = 0;
  /// That of the first reader whose scans have one, which later readers follow. It may be empty.
  std::string orientation;
  /// It is that of a scan, and not a setting.
  bool has_default_orientation = false;

  /// The last of a pass may be short.
  MiniBatch batch(Mode mode, Index pass, Index index) const;
  /// The one that begins at a place of the pass.
  MiniBatch batch_from(Mode mode, Index pass, Index place) const;
  Index batches(Mode mode) const;
  Index batch_size_of(Mode mode) const {
    return mode == Mode::train ? or_default(training_batch_size, batch_size) : batch_size;
  }
  std::vector<Draw> draws(const MiniBatch& some) const {
    return samplers.at(some.mode).draws(some.pass, some.places);
  }
  /// The fields, if some reader's samples are read ahead of time.
  std::set<std::string> slow_fields() const;
  /// Whether some reader's samples are.
  bool is_scattered() const;

  /// Looks at the headers of one rank's share of the samples, of the readers for which that is
  /// quick.
  void check_samples(int rank, int ranks) const;
};

/// Opens every reader, and picks the samples of each mode.
Data load_data(const Experiment& experiment, RandomStream stream, const DataSettings& settings,
               Notices& notices);

}  // namespace tilewise
