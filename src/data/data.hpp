#pragma once

#include <map>
#include <set>

#include "data/cache.hpp"
#include "data/given.hpp"
#include "data/sampler.hpp"
#include "schema/experiment.hpp"
#include "schema/mode.hpp"

namespace tilewise {

/// A range of positions in one pass (epoch) over a mode's samples.
struct MiniBatch {
  Mode mode = Mode::train;
  Index pass = 0;
  Interval places;

  bool operator==(const MiniBatch&) const = default;
};

/// An experiment's data.
struct Data {
  /// Null if caching is off.
  std::unique_ptr<SampleCache> cache;
  /// One sampler for each mode that has samples.
  std::map<Mode, Sampler> samplers;
  /// The sample shape of each field that every reader has.
  std::map<std::string, Shape> fields;
  /// Memory use per rank.
  Index held_bytes = 0;
  Index batch_size = 1;
  /// The last known number of classes, or 0.
  Index classes = 0;
  /// If nonzero, overrides `batch_size` in training.
  Index training_batch_size = 0;
  /// The first orientation among the readers, and the default for later ones. May be empty.
  std::string orientation;
  /// True if `orientation` came from a scan's header, not from a setting.
  bool has_default_orientation = false;

  /// The last mini-batch of a pass may be short.
  MiniBatch batch(Mode mode, Index pass, Index index) const;
  /// The mini-batch that starts at position `place` of the pass.
  MiniBatch batch_from(Mode mode, Index pass, Index place) const;
  Index batches(Mode mode) const;
  Index batch_size_of(Mode mode) const {
    return mode == Mode::train ? or_default(training_batch_size, batch_size) : batch_size;
  }
  std::vector<Draw> draws(const MiniBatch& some) const {
    return samplers.at(some.mode).draws(some.pass, some.places);
  }
  /// All field names if any reader's samples are prefetched, else none.
  std::set<std::string> slow_fields() const;
  /// True if rank 0 loads and scatters any reader's samples.
  bool is_scattered() const;

  /// Validates the headers of one rank's share of the samples, for data sets with `opens_quickly`.
  void check_samples(int rank, int ranks) const;
};

/// Opens every reader, and picks the samples of each mode.
Data load_data(const Experiment& experiment, RandomStream stream, const DataSettings& settings,
               Notices& notices);

}  // namespace tilewise
