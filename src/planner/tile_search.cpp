#include "planner/tile_search.hpp"

#include <bit>
#include <cmath>

#include "ops/parameter.hpp"

namespace tilewise {
namespace {

/// A tile waits for its neighbours' halos, so the arena should hold this many of the largest step.
constexpr double steps_in_arena = 2.25;
/// Thinner tiles would be mostly halo, so another axis is cut first.
constexpr Index least_tile_extent = 16;
constexpr Index most_tiles = 4096;
/// Part of the room is left for the allocator, and for other functions of the same call.
constexpr double usable_share = 0.875;
/// Of a solid-state disk.
constexpr double scratch_bytes_per_second = 2e9;

/// From `least` to half as many again, the count whose equal tiles can be halved most often.
Index even_count(Index extent, Index least, Index most) {
  const auto halvings = [&](Index count) {
    return extent % count == 0 ? std::countr_zero(static_cast<std::uint64_t>(extent / count)) : 0;
  };
  Index best = least;
  for (Index count = least + 1; count <= std::min(most, least + least / 2); ++count) {
    if (std::min(halvings(count), 4) > halvings(best)) best = count;
  }
  return best;
}

/// At least `wanted` tiles, if the input has enough entries. It cuts samples, and then space from
/// the outermost axis on, whose halos are contiguous.
Mesh mesh_of_tiles(const Shape& input, Index wanted) {
  const int rank = count_of(input);
  Axes space = axis_range(std::max(rank > 3 ? 2 : 1, rank - 3), rank);
  if (rank == 3) std::ranges::stable_sort(space, std::greater(), [&](int i) { return input[i]; });
  Mesh mesh;
  for (Index least = least_tile_extent; least > 0 && mesh.ranks() < wanted; least /= 2) {
    mesh = {.sample = static_cast<int>(rank > 0 ? std::min(input[0], wanted) : 1)};
    for (const int axis : space) {
      const Index most = std::max<Index>(input[axis] / least, 1);
      mesh[mesh_rank - rank + axis] = static_cast<int>(
          even_count(input[axis], std::min(ceil_div(wanted, mesh.ranks()), most), most));
    }
  }
  return mesh;
}

Shape largest_input(const Graph& graph) {
  Shape largest;
  for (const Node& node : graph.nodes) {
    if (op_as<Input>(node) != nullptr && entries(graph.shape(node.results[0])) > entries(largest))
      largest = graph.shape(node.results[0]);
  }
  return largest;
}

Index variable_bytes_of(const Program& program) {
  Footprint footprint;
  footprint.add(program);
  return footprint.bytes() - footprint.arena_bytes();
}

/// The first and the last tile, and one with neighbours on all sides.
std::set<int> typical_tiles(const Mesh& mesh) {
  PerMeshAxis middle{};
  for (int axis = 0; axis < mesh_rank; ++axis) middle[axis] = mesh[axis] / 2;
  return {0, mesh.rank_at(middle), mesh.ranks() - 1};
}

}  // namespace

bool TileSearch::has_step_above(Index room) const {
  const Program whole = schedule_steps(tiled({}).split, backends_, 0);
  return largest_step_bytes(whole) + variable_bytes_of(whole) > room;
}

std::optional<OutOfCore> TileSearch::choose(Index room, Shape input) const {
  if (input.empty()) input = largest_input(build_({}));
  std::optional<OutOfCore> best;
  double least_share = 1;
  for (Mesh mesh; mesh.ranks() <= most_tiles;) {
    const TiledGraph graph = tiled(mesh);
    Index largest = 0;
    Index held = 0;
    for (const int tile : typical_tiles(mesh)) {
      Program program = schedule_steps(graph.split, backends_, tile);
      if (largest_step_bytes(program) <= room) add_kernels(program, backends_);
      largest = std::max(largest, largest_step_bytes(program));
      held = std::max(held, variable_bytes_of(program) + mesh.ranks() * bytes_per_tile(program));
    }
    const auto arena = static_cast<Index>(usable_share * static_cast<double>(room - held));
    if (arena <= 0) break;
    const double share = static_cast<double>(largest) / static_cast<double>(arena);
    // More tiles must pay, and other tiles than these may need a little more.
    if (share > 0.9 * least_share && best) break;
    if (share <= 0.9 * least_share)
      std::tie(best, least_share) = std::pair(OutOfCore{mesh, arena}, share);
    if (share * steps_in_arena <= 1.125) break;
    const double wanted = std::ceil(mesh.ranks() * std::max(share * steps_in_arena, 1.25));
    const Mesh finer =
        mesh_of_tiles(input, static_cast<Index>(std::min<double>(wanted, most_tiles)));
    if (finer.ranks() <= mesh.ranks()) break;
    mesh = finer;
  }
  return best;
}

OutOfCoreReport TileSearch::report(const OutOfCore& plan, const Machine& machine) const {
  const TiledGraph graph = tiled(plan.tiles);
  const OutOfCoreProgram program = compile_out_of_core(graph, backends_, plan.arena_bytes);
  OutOfCoreReport report{.scratch_bytes = program.paging.scratch_bytes,
                         .moved_bytes = program.paging.moved_bytes};
  for (const Declaration& variable : program.variables) report.variable_bytes += variable.bytes(0);
  report.bytes = program.paging.memory_bytes + report.variable_bytes + program.own_bytes();
  const int tiles = plan.tiles.ranks();
  const Duration tile =
      predict(schedule_steps(graph.split, backends_, tiles / 2), backends_, machine);
  report.time = {tiles * tile.computing,
                 static_cast<double>(report.moved_bytes) / scratch_bytes_per_second};
  return report;
}

}  // namespace tilewise
