#pragma once

#include <string>
#include <vector>

#include "comm/communicator.hpp"

namespace tilewise {

/// Does what the command line says, as one rank. `neighbours` has the processors of each rank on
/// this host, and this rank is at `place`.
void run_command(const std::vector<std::string>& arguments, Communicator& communicator,
                 const std::vector<std::vector<int>>& neighbours, int place);

}  // namespace tilewise
