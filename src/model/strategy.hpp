#pragma once

#include <map>
#include <optional>

#include "base/device.hpp"
#include "base/dtype.hpp"
#include "geometry/mesh.hpp"
#include "model/wiring.hpp"

namespace tilewise {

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
};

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

inline constexpr int max_ranks = 1 << 20;

}  // namespace tilewise
