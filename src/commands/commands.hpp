#pragma once

#include <string>
#include <vector>

#include "commands/invocation.hpp"
#include "lbann/job.hpp"

namespace tilewise {

/// Each returns its report. Training starts from those `variables` that are sharded as it needs.
std::string train(const Invocation& call, Job& job, Shards variables = {});
std::string plan(const Invocation& call, Job& job);

/// Does what the command line says, as one rank. `neighbours` has the processors of each rank on
/// this host, and this rank is at `place`. Rank 0 passes its console to `attach` first.
void run_command(const std::vector<std::string>& arguments, Communicator& communicator,
                 const std::vector<std::vector<int>>& neighbours, int place,
                 const std::function<void(Console&)>& attach = {});

}  // namespace tilewise
