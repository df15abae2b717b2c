#pragma once

#include "train/history.hpp"
#include "train/trainable.hpp"

namespace tilewise {

/// What a run took, besides its time.
struct Resources {
  int ranks = 1;
  /// The fullest rank's.
  Index planned_bytes = 0;
  /// On this rank: the graphs that the engine's cache lacked, and the bytes of weights and
  /// optimizer state that were copied into the runtime.
  Index compiled_graphs = 0;
  Index copied_bytes = 0;
};

/// The JSON of `--report`. Numbers that are not finite become null.
std::string format_report(const History& history, const std::vector<Metric>& metrics,
                          const Resources& resources);

/// An entry of its "passes".
std::string format_pass(const Pass& pass, const std::vector<Metric>& metrics);

}  // namespace tilewise
