#include "compiler/copy_fusion.hpp"

#include "ops/convert.hpp"
#include "ops/fused.hpp"

namespace tilewise {
namespace {

/// The copy's target lives this many steps longer, at most.
constexpr int longest_move = 4;

template <class Kind> const Kind* gpu_op(const Step& step) {
  const auto* compute = std::get_if<steps::Compute>(&step.action);
  const bool is_on_gpu = compute != nullptr && compute->call.device == Device::gpu;
  return is_on_gpu ? dynamic_cast<const Kind*>(compute->call.op.get()) : nullptr;
}

bool only_closes_gaps(const Step& copy) {
  const Layout& source = copy.reads[0].layout;
  const Layout& target = copy.writes[0].layout;
  return source.dtype == target.dtype && source.box == target.box &&
         !source.is_dense(source.order()) && target.is_dense(source.order());
}

bool touches(const std::vector<Tile>& tiles, const Tile& tile) {
  return std::ranges::count(tiles, tile.buffer, &Tile::buffer) > 0;
}

/// Returns false if the pass has no register with the copy's source.
bool add_result(Step& pass, const Step& copy) {
  const auto* fused = gpu_op<Fused>(pass);
  if (fused == nullptr) return false;
  Call& call = std::get<steps::Compute>(pass.action).call;
  // A pass that adds in place also reads the tile, but as it was before.
  const bool is_written = touches(pass.writes, copy.reads[0]);
  const std::vector<Tile>& tiles = is_written ? pass.writes : pass.reads;
  const auto place = static_cast<int>(std::ranges::find(tiles, copy.reads[0]) - tiles.begin());
  if (place == count_of(tiles) || tiles[place].layout.box != call.loops) return false;
  const Type type = (is_written ? call.types.results : call.types.operands)[place];
  if (type.shape != fused->shape) return false;
  Fused::Code code = fused->code;
  code.results.push_back({is_written ? code.results[place].source : place});
  call.op = std::make_shared<Fused>(type.shape, std::move(code));
  call.types.results.push_back(type);
  call.results.push_back(copy.writes[0].layout);
  call.offsets.push_back(copy.writes[0].offset);
  pass.writes.push_back(copy.writes[0]);
  return true;
}

/// Looks for a pass among the kept steps before the copy.
bool fuse_into_earlier(Program& program, const Axes& kept, const Step& copy) {
  for (int back = 1; back <= std::min(longest_move, count_of(kept)); ++back) {
    Step& earlier = program.steps[kept.end()[-back]];
    if (!std::holds_alternative<steps::Compute>(earlier.action) ||
        touches(joined(earlier.reads, earlier.writes), copy.writes[0]))
      return false;
    if (add_result(earlier, copy)) return true;
    if (touches(earlier.writes, copy.reads[0])) return false;
  }
  return false;
}

}  // namespace

void fuse_dense_copies(Program& program) {
  Axes kept;
  for (int i = 0; i < count_of(program.steps); ++i) {
    const Step& step = program.steps[i];
    if (gpu_op<Copy>(step) == nullptr || !only_closes_gaps(step) ||
        !fuse_into_earlier(program, kept, step))
      kept.push_back(i);
  }
  program.select_steps(kept);
}

}  // namespace tilewise
