#pragma once

#include "lbann/model/wiring.hpp"
#include "planner/placement.hpp"

namespace tilewise {

/// Reads a split such as "sample=2,depth=2".
Mesh parse_split(const std::string& text);

/// Each layer's sub-grid, counted from 1, or 0 where it runs on all ranks.
std::vector<int> assign_grids(const Wiring& wiring);

/// The mesh for one layer, on its grid. Ranks that its strategy leaves over take samples, or
/// features if it is model-parallel.
Mesh mesh_of(const Wiring& wiring, int layer, int grid, const Placement& placement,
             Notices& notices);

/// True if the file says how to split the layer, other than by samples.
bool has_strategy(const proto::Layer& layer);

}  // namespace tilewise
