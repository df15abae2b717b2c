#pragma once

#include "base/output_files.hpp"
#include "commands/options.hpp"
#include "data/data.hpp"
#include "engine/engine.hpp"
#include "lbann/model/model.hpp"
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
  /// Null until `open_engine`. A library's session keeps it from one call to the next.
  std::unique_ptr<Engine>& engine;

  /// True on rank 0 of the whole job.
  bool is_first() const { return communicator.rank() == 0 && population.index() == 0; }
  /// Protects the files that the run reads, and then reserves those that the flags have it write.
  void reserve_outputs(const Experiment& experiment) const;
  /// Prints the first trainer's notices, and with `own` those of the others too.
  void print_notices(bool own = false) const;
  /// The maximum over the ranks.
  Index greatest(Index own) const;

  /// Reuses the engine if it has the devices that the model needs. All ranks call this together.
  Engine& open_engine(const Model& model, int threads) const;
  /// What a run's first line says about the GPU and the precision, if anything.
  std::string device_summary() const;
  /// All ranks plan from the same figures, though their hosts may differ. The engine must be open.
  ExecutionStrategy agree_on_strategy(const Model& model, const std::vector<GraphRequest>& workload,
                                      const Data& data) const;
  int io_threads(const Model& model, int threads) const;
};

}  // namespace tilewise
