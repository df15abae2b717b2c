#pragma once

#include <map>
#include <optional>

#include "base/device.hpp"
#include "base/dtype.hpp"
#include "geometry/mesh.hpp"

namespace tilewise {

inline constexpr int max_ranks = 1 << 20;

/// How a run lays the model out on its ranks.
struct Placement {
  int ranks = 1;
  /// Replaces every layer's own strategy.
  std::optional<Mesh> split;
  /// Exceptions to `split`, by layer number.
  std::map<int, Mesh> layer_splits;
  /// How many equal blocks of ranks there are for grid tags to name. It divides `ranks`.
  int subgrids = 0;
  bool shards_all_weights = false;
  /// Replaces every layer's own device.
  std::optional<Device> device;
  /// For layers that name none.
  Device default_device = Device::cpu;
  /// Replaces the storage type of every FLOAT and FP16 layer.
  std::optional<DType> storage;

  Mesh default_mesh() const { return split.value_or(Mesh{.sample = ranks}); }
  /// The same devices and types, with a rank for each tile.
  Placement in_tiles(const Mesh& tiles) const {
    return {.ranks = tiles.ranks(),
            .split = tiles,
            .device = device,
            .default_device = default_device,
            .storage = storage};
  }
};

}  // namespace tilewise
