#pragma once

#include "data/data.hpp"
#include "lbann/model/indices.hpp"

namespace tilewise {

/// From now on, reading a label or token that its layer has no place for is an error. Each rank
/// checks what it reads.
void check_indices_when_read(Data& data, const std::vector<IndexUse>& uses);

}  // namespace tilewise
