#pragma once

#include "schema/experiment.hpp"

namespace tilewise {

/// Which layers an experiment's `alternate_updates` callbacks freeze in each step.
class Alternation {
 public:
  explicit Alternation(const Experiment& experiment);

  bool has(const std::string& layer) const;
  Names frozen_at(Index step) const;

 private:
  struct Cycle {
    /// Those that train first, and those that train afterwards.
    std::array<Names, 2> layers;
    std::array<Index, 2> steps;
  };
  std::vector<Cycle> cycles_;
};

}  // namespace tilewise
