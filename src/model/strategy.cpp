#include "model/strategy.hpp"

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

void check_layout(const proto::Layer& layer, const Placement& placement, Notices& notices) {
  const std::string layout = or_default(layer.data_layout(), "data_parallel");
  if (layout == "model_parallel" || layout == "MODEL_PARALLEL") {
    if (placement.ranks > 1 && !placement.split) {
      notices.add("model_parallel layers are split over samples, with the same results");
    }
  } else if (layout != "data_parallel" && layout != "DATA_PARALLEL") {
    reject("'{}' is not a data_layout. Use \"data_parallel\" or \"model_parallel\".", layout);
  }
  if (layer.grid_tag().value() > 0 || layer.parallel_strategy().grid_tag().value() > 0) {
    refuse("a sub-grid (grid_tag)");
  }
}

}  // namespace

Mesh parse_split(const std::string& text, int ranks) {
  if (text == "auto") refuse("--split=auto", "Name the axes, as in --split=sample=2,depth=2.");
  Mesh mesh;
  double product = 1;
  std::set<std::string> seen;
  for (const auto piece : std::views::split(text, ',')) {
    const std::string part(piece.begin(), piece.end());
    const std::string name = part.substr(0, part.find('='));
    const Index size = parse_integer(part.substr(part.find('=') + 1)).value_or(0);
    if (name == "filter" && size == 1) continue;
    if (name == "filter") refuse("a split over 'filter'", "Use 'channel'.");
    const auto* axis = std::ranges::find(mesh_axis_names, name);
    if (axis == mesh_axis_names.end() || size < 1 || !seen.insert(name).second) {
      reject("--split={}: cannot read '{}'. Write AXIS=RANKS once for each of some of {}.", text,
             part, fmt::join(mesh_axis_names, ", "));
    }
    product *= static_cast<double>(size);
    mesh[static_cast<int>(axis - mesh_axis_names.begin())] = static_cast<int>(size);
  }
  if (product != ranks) {
    reject(
        "--split={0} needs {1} ranks, but the job has {2}. Start it with 'mpirun -n {1}', or make "
        "the sizes multiply to {2}.",
        text, product, ranks);
  }
  return mesh;
}

Mesh mesh_of(const proto::Layer& layer, const Placement& placement, Notices& notices) {
  check_layout(layer, placement, notices);
  if (placement.split || placement.ranks == 1) return placement.default_mesh();
  const proto::ParallelStrategy& strategy = layer.parallel_strategy();
  note_idle_fields(strategy, {"replications", "procs_per_replica"}, notices);
  const Index filters = groups_along(strategy, "filter");
  if (filters > 1 && filters != groups_along(strategy, "channel")) {
    if (!layer.has_channelwise_fully_connected() && !layer.has_matmul()) {
      refuse("filter_groups other than channel_groups", "Make them equal.");
    }
    notices.add("filter_groups follows channel_groups in matmul and channel-wise layers");
  }
  Mesh mesh{.sample = placement.ranks};
  for (int axis = 1; axis < mesh_rank; ++axis) {
    const Index groups = groups_along(strategy, mesh_axis_names[axis]);
    if (mesh.sample % groups != 0 || mesh.sample / groups < groups_along(strategy, "sample")) {
      reject(
          "its parallel_strategy {{ {} }} does not fit {} ranks. Use a number of ranks that the "
          "product of the groups divides, or override it with --split.",
          one_line(strategy), placement.ranks);
    }
    mesh[axis] = static_cast<int>(groups);
    mesh.sample /= mesh[axis];
  }
  return mesh;
}

bool asks_for_gpu(const proto::Layer& layer) {
  const std::string device = or_default(layer.device_allocation(), "cpu");
  if (device != "cpu" && device != "CPU" && device != "gpu" && device != "GPU") {
    reject("'{}' is not a device_allocation. Use \"cpu\" or \"gpu\".", device);
  }
  return (device == "gpu" || device == "GPU") && !layer.has_input();
}

}  // namespace tilewise
