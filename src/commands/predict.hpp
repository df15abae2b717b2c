#pragma once

#include "commands/invocation.hpp"

namespace tilewise {

/// The `predict` command.
void predict(const Invocation& call, const Placement& placement);

}  // namespace tilewise
