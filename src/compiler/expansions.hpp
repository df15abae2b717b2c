#pragma once

#include "compiler/program.hpp"

namespace tilewise {

/// True for a CPU kernel that writes much, and far more than it reads: attention's scores, say, or
/// the gradient of a large matrix.
bool is_expansion(const Step& step);

/// Moves each expansion next to its consumers, so that they can form a chain and its result need
/// not be materialized. Messages keep their order.
void gather_expansions(Program& program);

}  // namespace tilewise
