#pragma once

#include "base/output_files.hpp"
#include "cli/devices.hpp"
#include "cli/options.hpp"
#include "io/data.hpp"
#include "planner/planner.hpp"
#include "train/trainer_group.hpp"

namespace tilewise {

/// What every command works with, on one rank.
struct Invocation {
  const Options& options;
  Communicator& communicator;
  Console& console;
  Notices& notices;
  /// The processors of each rank on this host, among which this one is at `place`.
  const std::vector<std::vector<int>>& neighbours;
  int place;
  /// `communicator` has the ranks of one of these.
  TrainerGroup& population;
  OutputFiles& outputs;

  /// Of the whole job.
  bool is_first() const { return communicator.rank() == 0 && population.index() == 0; }
  /// Protects the files that the run reads, and then reserves those that the flags have it write.
  void reserve_outputs(const Experiment& experiment) const;
  /// The first trainer speaks for all, unless the notices are each one's `own`.
  void print_notices(bool own = false) const;
  Index greatest(Index own) const;

  /// All ranks plan from the same figures, though their hosts may differ.
  Arrangement agree_on_arrangement(Model& model, const Devices& devices,
                                   const std::vector<GraphRequest>& workload, const Data& data,
                                   int threads) const;
  int io_threads(const Model& model, int threads) const;
};

}  // namespace tilewise
