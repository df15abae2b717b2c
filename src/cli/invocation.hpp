#pragma once

#include "cli/devices.hpp"
#include "cli/options.hpp"
#include "io/data.hpp"
#include "planner/planner.hpp"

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

  bool is_first() const { return communicator.rank() == 0; }
  void require_outputs(std::initializer_list<std::optional<std::string>> paths) const;
  void print_notices() const;
  Index greatest(Index own) const;

  /// All ranks plan from the same figures, though their hosts may differ.
  Arrangement agree_on_arrangement(Model& model, const Devices& devices,
                                   const std::vector<GraphRequest>& workload, const Data& data,
                                   int threads) const;
  int io_threads(const Model& model, int threads) const;
};

}  // namespace tilewise
