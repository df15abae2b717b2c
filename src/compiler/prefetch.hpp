#pragma once

#include "compiler/program.hpp"

namespace tilewise {

/// Where a GPU would wait for a halo or for sharded weights at once, starts the messages before the
/// previous product or convolution, as far as the data allow. Messages keep their order.
void start_messages_early(Program& program);

}  // namespace tilewise
