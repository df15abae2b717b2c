#pragma once

#include "compiler/out_of_core.hpp"

namespace tilewise {

/// One tile's steps, on the buffers of all tiles.
struct TileSteps {
  std::vector<OutOfCoreProgram::Action> actions;
  PagedSteps steps;
};

/// Appends the steps of all tiles to `program`, in an order in which no tile waits, and without
/// those whose results nothing needs. `senders` says for each buffer how many steps must write it
/// before another tile reads it, and is 0 unless it is a message or the total of an all-reduce.
///
/// A tile runs until it would wait. Then the one that ran last of those that can go on is next,
/// since its buffers are the likeliest to be in memory.
void interleave(const std::vector<TileSteps>& tiles, std::vector<int> senders,
                OutOfCoreProgram& program);

}  // namespace tilewise
