#pragma once

#include <optional>

#include "geometry/mesh.hpp"
#include "proto/layers.pb.h"
#include "schema/messages.hpp"

namespace tilewise {

/// How a run lays the model out on its ranks.
struct Placement {
  int ranks = 1;
  /// Replaces every layer's own strategy.
  std::optional<Mesh> split;

  Mesh default_mesh() const { return split.value_or(Mesh{.sample = ranks}); }
};

/// Reads a split such as "sample=2,depth=2", whose sizes must multiply to `ranks`.
Mesh parse_split(const std::string& text, int ranks);

/// The mesh for one layer. Ranks that its strategy leaves over take samples.
Mesh mesh_of(const proto::Layer& layer, const Placement& placement, Notices& notices);

bool asks_for_gpu(const proto::Layer& layer);

}  // namespace tilewise
