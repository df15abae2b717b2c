#pragma once

#include <map>
#include <vector>

#include "base/shape.hpp"
#include "schema/mode.hpp"

namespace tilewise {

/// One pass over the samples of a mode, so far.
struct Pass {
  Mode mode = Mode::train;
  /// For a training pass, counted from 0.
  Index epoch = 0;
  Index samples = 0;
  /// The objective and then each metric, summed over samples.
  std::vector<double> sums;
  /// Of each mini-batch in this run, from the end of the one before or the start of the pass.
  std::vector<double> seconds;
  /// The training steps up to its end.
  Index step = 0;
  /// A limit ended it early, and later training may continue with its samples.
  bool is_cut_short = false;

  bool ends_an_epoch() const { return mode == Mode::train && !is_cut_short; }
  double objective() const { return sums[0] / static_cast<double>(samples); }
  double metric(int index) const { return sums[1 + index] / static_cast<double>(samples); }
};

struct StepRecord {
  double objective;
  double seconds;
  /// The part of that which was spent on loading data.
  double data_seconds;
};

/// What a run has measured. Times aside, it is the same on every rank.
struct History {
  /// Of this run alone.
  std::vector<StepRecord> steps;
  /// Since training began, without their times.
  std::vector<Pass> finished;
  std::map<Mode, Pass> last_pass;
  Index gradient_entries = 0;
  Index gradient_failures = 0;
};

}  // namespace tilewise
