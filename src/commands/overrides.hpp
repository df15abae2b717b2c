#pragma once

#include "commands/options.hpp"
#include "schema/experiment.hpp"

namespace tilewise {

/// Merges the files that the command line names, and applies its overrides.
void load_experiment(const Options& options, Experiment& experiment);
void apply_overrides(const Options& options, Experiment& experiment);

}  // namespace tilewise
