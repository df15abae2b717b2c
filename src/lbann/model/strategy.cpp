#include "lbann/model/strategy.hpp"

#include <numeric>
#include <ranges>
#include <set>

#include "base/text.hpp"

namespace tilewise {
namespace {

/// The ranks that a strategy asks for along one axis.
Index groups_along(const proto::ParallelStrategy& strategy, std::string_view axis) {
  const auto read = [&](std::string_view suffix) {
    return proto::ParallelStrategy::GetReflection()->GetInt64(
        strategy,
        proto::ParallelStrategy::descriptor()->FindFieldByName(fmt::format("{}_{}", axis, suffix)));
  };
  const Index groups = or_default<Index>(read("groups"), 1);
  if (groups < 0) reject("{}_groups is {}. Use a positive number of ranks.", axis, groups);
  if (or_default<Index>(read("splits"), groups) != groups) {
    refuse(fmt::format("{0}_splits other than {0}_groups", axis));
  }
  return groups;
}

bool is_model_parallel(const proto::Layer& layer) {
  const std::string layout = or_default(layer.data_layout(), "data_parallel");
  if (layout == "model_parallel" || layout == "MODEL_PARALLEL") return true;
  if (layout == "data_parallel" || layout == "DATA_PARALLEL") return false;
  reject("'{}' is not a data_layout. Use \"data_parallel\" or \"model_parallel\".", layout);
}

/// The ranks along `filter`, of the `left` that the other axes leave.
Index filter_groups(const proto::Layer& layer, int left, Notices& notices) {
  const proto::ParallelStrategy& strategy = layer.parallel_strategy();
  const Index filters = groups_along(strategy, "filter");
  const Index channels = groups_along(strategy, "channel");
  // Equal groups are the same ranks, which hold a share of both the input and the output.
  const Index own = filters == channels ? 1 : filters;
  if (strategy.contraction_groups() > 1) {
    if (own > 1) reject("it has both filter_groups and contraction_groups. Keep the second.");
    return strategy.contraction_groups();
  }
  if (left % own != 0 && (layer.has_channelwise_fully_connected() || layer.has_matmul())) {
    notices.add(
        "filter_groups that do not fit follow channel_groups in matmul and channel-wise layers");
    return 1;
  }
  return own;
}

Mesh as_written(const proto::Layer& layer, int ranks, Notices& notices) {
  const proto::ParallelStrategy& strategy = layer.parallel_strategy();
  note_idle_fields(strategy, {"replications", "procs_per_replica"}, notices);
  const Index samples = groups_along(strategy, "sample");
  Mesh mesh{.sample = ranks};
  const auto take = [&](int axis, Index groups) {
    if (mesh.sample % groups != 0 || mesh.sample / groups < samples) {
      reject(
          "its parallel_strategy {{ {} }} does not fit {} ranks. Use a number of ranks that the "
          "product of the groups divides, or override it with --split.",
          one_line(strategy), ranks);
    }
    mesh[axis] *= static_cast<int>(groups);
    mesh.sample /= static_cast<int>(groups);
  };
  for (int axis = 1; axis < mesh_rank; ++axis) {
    if (axis != filter_axis) take(axis, groups_along(strategy, mesh_axis_names[axis]));
  }
  take(filter_axis, filter_groups(layer, mesh.sample, notices));
  if (is_model_parallel(layer)) take(filter_axis, mesh.sample / samples);
  return mesh;
}

/// One of `parts` equal blocks, taken from the outermost axes.
Mesh shrunk(Mesh mesh, int parts) {
  for (int axis = 0; axis < mesh_rank; ++axis) {
    const int common = std::gcd(mesh[axis], parts);
    mesh[axis] /= common;
    parts /= common;
  }
  return mesh;
}

void check_strategy(const proto::Layer& layer) {
  is_model_parallel(layer);
  const Index groups = layer.parallel_strategy().contraction_groups();
  if (groups < 0) reject("contraction_groups is {}. Use a positive number of ranks.", groups);
  if (groups > 0 && !layer.has_matmul() && !layer.has_complex_matmul()) {
    reject("contraction_groups is for matmul layers. Split the input's axes instead.");
  }
}

}  // namespace

Mesh parse_split(const std::string& text) {
  Mesh mesh;
  std::set<std::string> seen;
  if (text.empty()) reject("--split is empty. Write auto, or a mesh such as sample=2,depth=2.");
  for (const auto piece : std::views::split(text, ',')) {
    const std::string part(piece.begin(), piece.end());
    const std::string name = part.substr(0, part.find('='));
    const Index size = parse_integer(part.substr(part.find('=') + 1)).value_or(0);
    const auto* axis = std::ranges::find(mesh_axis_names, name);
    if (axis == mesh_axis_names.end() || size < 1 || !seen.insert(name).second) {
      reject("--split={}: cannot read '{}'. Write auto, or AXIS=RANKS once for each of some of {}.",
             text, part, fmt::join(mesh_axis_names, ", "));
    }
    if (size > max_ranks / mesh.ranks()) {
      reject("--split={} passes the limit of {} ranks. Use fewer.", text, max_ranks);
    }
    mesh[static_cast<int>(axis - mesh_axis_names.begin())] = static_cast<int>(size);
  }
  return mesh;
}

std::vector<int> assign_grids(const Wiring& wiring) {
  const bool inherits = std::ranges::any_of(wiring.layers, [](const WiredLayer& layer) {
    return layer.spec->parallel_strategy().grid_tag().value() > 0;
  });
  std::vector<int> grids(wiring.layers.size(), 0);
  for (const int number : wiring.order) {
    const WiredLayer& layer = wiring.layers[number];
    const proto::ParallelStrategy& strategy = layer.spec->parallel_strategy();
    if (layer.spec->has_grid_tag() && strategy.has_grid_tag()) {
      reject("{}: it has a grid_tag, and another in its parallel_strategy. Keep one.", layer.place);
    }
    const std::vector<int> parents = select(grids, layer.parents);
    if (layer.spec->has_grid_tag() || strategy.has_grid_tag()) {
      const Index tag = layer.spec->grid_tag().value() + strategy.grid_tag().value();
      if (tag < 0 || tag > max_ranks) {
        reject("{}: grid_tag is {}. Use 0 for all ranks, or the number of a sub-grid.", layer.place,
               tag);
      }
      grids[number] = static_cast<int>(tag);
    } else if (inherits && std::set(parents.begin(), parents.end()).size() == 1) {
      grids[number] = parents[0];
    }
  }
  return grids;
}

Mesh mesh_of(const Wiring& wiring, int layer, int grid, const Placement& placement,
             Notices& notices) {
  const proto::Layer& spec = *wiring.layers[layer].spec;
  check_strategy(spec);
  if (placement.ranks == 1) return {};
  if (grid > placement.subgrids) {
    reject(
        "its grid_tag is {0}, but the job has {1} sub-grids. Pass --num-subgrids with {0} or more.",
        grid, placement.subgrids);
  }
  const int parts = grid == 0 ? 1 : placement.subgrids;
  const int ranks = placement.ranks / parts;
  Mesh mesh;
  if (placement.split) {
    const auto own = placement.layer_splits.find(layer);
    mesh = shrunk(own == placement.layer_splits.end() ? *placement.split : own->second, parts);
  } else if (ranks > 1) {
    mesh = as_written(spec, ranks, notices);
  }
  mesh.first = std::max(grid - 1, 0) * ranks;
  return mesh;
}

bool has_strategy(const proto::Layer& layer) {
  Names fields = set_fields(layer.parallel_strategy());
  std::erase(fields, "grid_tag");
  return !fields.empty() || is_model_parallel(layer);
}

}  // namespace tilewise
