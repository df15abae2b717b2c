#include "planner/graph_planner.hpp"

#include <ranges>

#include "ops/parameter.hpp"
#include "planner/fit.hpp"

namespace tilewise {
namespace {

/// The search for a mesh stops at this many, since each takes a run of the compiler.
constexpr int most_meshes = 24;

Shape shape_of_input(const Graph& graph, const std::string& name) {
  for (const Node& node : graph.nodes) {
    const auto* input = op_as<Input>(node);
    if (input != nullptr && input->name == name) return graph.shape(node.results[0]);
  }
  return {};
}

/// True if each mesh axis but `filter` shards an axis of its own.
bool fits_input(const Mesh& mesh, const Shape& shape) {
  const Split split = split_of_input(mesh, shape);
  return split.mesh == mesh && std::ranges::all_of(axis_range(0, mesh_rank), [&](int axis) {
           return axis == filter_axis || mesh[axis] == 1 || split.axes[axis] != Split::uncut;
         });
}

ExecutionStrategy plain_strategy(const Mesh& mesh) {
  return {{.ranks = mesh.ranks(), .split = mesh}, {VariableShardings()}};
}

std::pair<double, Index> time_then_memory(const std::pair<const Mesh, Estimate>& tried) {
  return {tried.second.time.total(), tried.second.bytes};
}

}  // namespace

Split split_of_input(const Mesh& mesh, const Shape& shape) {
  const int rank = count_of(shape);
  const PerMeshAxis named = {0, 1, Split::uncut, rank - 3, rank - 2, rank - 1};
  Split split{mesh};
  for (int mesh_axis = 0; mesh_axis < mesh_rank; ++mesh_axis) {
    const int axis = named[mesh_axis];
    if (mesh[mesh_axis] == 1 || axis < 0 || axis >= rank || shape[axis] < mesh[mesh_axis]) continue;
    if (const int cutter = split.cutter(axis); cutter == Split::uncut) {
      split.axes[mesh_axis] = axis;
    } else {
      split.fold(mesh_axis, cutter);
    }
  }
  return split;
}

GraphPlanner::GraphPlanner(Graph graph, std::string input, const Backends& backends,
                           const Machine& machine)
    : graph_(std::move(graph)),
      input_(std::move(input)),
      machine_(machine),
      estimator_(*this, backends, {GraphRequest()}, machine) {}

void GraphPlanner::place(Graph& graph, const Mesh& mesh, const std::string& input) {
  for (Origin& origin : graph.origins) origin.mesh = mesh;
  if (mesh.ranks() > 1)
    graph.sharded_input = {input, split_of_input(mesh, shape_of_input(graph, input))};
}

Graph GraphPlanner::build(const GraphRequest& /*request*/, const Placement& placement) const {
  Graph graph = graph_;
  place(graph, placement.default_mesh(), input_);
  return graph;
}

// Each axis by itself, and then the neighbours of the fastest mesh so far.
std::map<Mesh, Estimate> GraphPlanner::search(int ranks) const {
  const Shape shape = shape_of_input(graph_, input_);
  std::map<Mesh, Estimate> tried;
  const auto attempt = [&](const Mesh& mesh) {
    // On a short shape, two names may stand for one axis.
    const Split split = split_of_input(mesh, shape);
    const Shape tile = Distribution::even(shape, split).largest_tile();
    const auto is_same = [&](const auto& other) {
      return other.first.filter == mesh.filter &&
             Distribution::even(shape, split_of_input(other.first, shape)).largest_tile() == tile;
    };
    if (fits_input(mesh, shape) && count_of(tried) < most_meshes &&
        std::ranges::none_of(tried, is_same))
      tried.emplace(mesh, estimator_.estimate(plain_strategy(mesh)));
  };
  for (const int axis : {0, 5, 4, 3, channel_axis, filter_axis}) {
    Mesh mesh;
    mesh[axis] = ranks;
    attempt(mesh);
  }
  for (std::size_t before = 0; std::exchange(before, tried.size()) < tried.size();) {
    const Mesh fastest = std::ranges::min_element(tried, {}, time_then_memory)->first;
    std::ranges::for_each(neighbouring_meshes(fastest), attempt);
  }
  return tried;
}

std::variant<ExecutionStrategy, Index> GraphPlanner::choose(const std::optional<Mesh>& mesh,
                                                            int ranks,
                                                            std::optional<Index> room) const {
  std::vector<Mesh> meshes = {mesh.value_or(Mesh())};
  if (!mesh && ranks > 1) {
    // Just those that no other beats on both time and memory, the fastest first.
    std::map<Mesh, Estimate> tried = search(ranks);
    for (meshes.clear(); !tried.empty();) {
      const auto [fastest, estimate] = *std::ranges::min_element(tried, {}, time_then_memory);
      meshes.push_back(fastest);
      std::erase_if(tried, [&](const auto& other) { return other.second.bytes >= estimate.bytes; });
    }
  }
  if (!room) return plain_strategy(meshes[0]);
  const PeakBytes peak_bytes = [&](const ExecutionStrategy& some) {
    return estimator_.peak_bytes(some);
  };
  std::vector<Fit> fits;
  for (const Mesh& each : meshes) {
    fits.push_back(fit_into(*room, plain_strategy(each), estimator_, peak_bytes));
    if (fits.back().fits && !fits.back().strategy.options.budget) break;
  }
  const Fit best = std::ranges::min(fits, {}, [](const Fit& fit) {
    return std::tuple(!fit.fits, fit.fits ? fit.seconds : 0, fit.bytes);
  });
  if (best.fits) return best.strategy;
  return best.bytes;
}

TileSearch GraphPlanner::tile_search() const {
  return {[this](const Mesh& mesh) { return build({}, plain_strategy(mesh).placement); },
          estimator_.backends};
}

std::optional<OutOfCore> GraphPlanner::choose_tiles(Index room) const {
  return tile_search().choose(room, shape_of_input(graph_, input_));
}

GraphReport GraphPlanner::report(const OutOfCore& plan) const {
  const OutOfCoreReport tiled = tile_search().report(plan, machine_);
  return {.bytes = tiled.bytes,
          .variable_bytes = tiled.variable_bytes,
          .scratch_bytes = tiled.scratch_bytes,
          .moved_bytes = tiled.moved_bytes,
          .time = tiled.time};
}

GraphReport GraphPlanner::report(const ExecutionStrategy& strategy) const {
  const SplitGraph split = estimator_.heaviest(strategy);
  const Backends& backends = estimator_.backends;
  GraphReport report;
  for (const int rank : fullest_ranks(split)) {
    Program program = compile_without_kernels(split, backends, rank);
    if (report.movements.empty()) report.movements = program.movements;
    for (int i = 0; i < count_of(program.movements); ++i)
      report.movements[i].bytes = std::max(report.movements[i].bytes, program.movements[i].bytes);
    if (const Duration time = predict(program, backends, machine_);
        time.total() >= report.time.total()) {
      report.time = time;
      report.gpu = {};
      if (backends.gpu != nullptr) report.gpu.add(program, *backends.gpu);
      report.origins.clear();
      for (const std::string& name : program.origins) report.origins.push_back({name});
      for (const Step& step : program.steps) {
        for (const auto& [origin, seconds] : seconds_by_origin(step, program, backends, machine_))
          report.origins[origin].seconds += seconds;
      }
    }
    if (program.arena_bytes() + program.frame.cpu <= most_exact_bytes)
      add_kernels(program, backends);
    Footprint footprint;
    footprint.add(program);
    if (footprint.bytes() < report.bytes) continue;
    report.bytes = footprint.bytes();
    report.frame_bytes = program.frame.cpu + program.frame.gpu;
    report.variable_bytes = footprint.bytes() - footprint.arena_bytes();
  }
  for (const Movement& movement : report.movements)
    report.origins[movement.origin].bytes_sent += movement.bytes;
  return report;
}

std::vector<Program> GraphPlanner::programs(const ExecutionStrategy& strategy) const {
  const SplitGraph split = estimator_.heaviest(strategy);
  std::vector<Program> all;
  for (const int rank : fullest_ranks(split))
    all.push_back(compile(split, estimator_.backends, rank));
  return all;
}

}  // namespace tilewise
