#include "compiler/reuse.hpp"

#include "ops/convert.hpp"

namespace tilewise {
namespace {

bool same_bytes(const Tile& a, const Tile& b) {
  const Shape shape = a.layout.shape();
  const Axes axes = significant(row_major_order(count_of(shape)), shape);
  return a.offset == b.offset && a.layout.dtype == b.layout.dtype && shape == b.layout.shape() &&
         select(a.layout.strides, axes) == select(b.layout.strides, axes);
}

/// True if `step` may write `target`'s contents into `source`, which it may also be reading.
bool may_share(const Step& step, int source, int target) {
  const auto* compute = std::get_if<steps::Compute>(&step.action);
  const auto result = std::ranges::find(step.writes, target, &Tile::buffer);
  if (compute == nullptr || result == step.writes.end()) return false;
  if (std::ranges::count(step.writes, source, &Tile::buffer) > 0) return false;
  for (int i = 0; i < count_of(step.reads); ++i) {
    if (step.reads[i].buffer != source) continue;
    if (!same_bytes(step.reads[i], *result) ||
        !compute->call.op->may_overwrite(static_cast<int>(result - step.writes.begin()), i)) {
      return false;
    }
  }
  return true;
}

/// Aliases buffers to others. `rename` applies that to tiles.
class BufferAliases {
 public:
  explicit BufferAliases(Program& program)
      : buffers_(program.buffers), hosts_(axis_range(0, count_of(buffers_))) {}

  /// `to` has not been merged itself.
  void merge(int from, int to) {
    hosts_[from] = to;
    buffers_[to].lifetime.end = std::exchange(buffers_[from], {}).lifetime.end;
  }

  void rename(std::vector<Tile>& tiles) const {
    for (Tile& tile : tiles) tile.buffer = hosts_[tile.buffer];
  }

  void rename(Step& step) const {
    rename(step.reads);
    rename(step.writes);
  }

 private:
  std::vector<Buffer>& buffers_;
  std::vector<int> hosts_;
};

/// The copy of a new value into its variable.
bool is_update(const Program& program, const Step& step) {
  const auto* compute = std::get_if<steps::Compute>(&step.action);
  return compute != nullptr && dynamic_cast<const Copy*>(compute->call.op.get()) != nullptr &&
         program.buffers[step.writes[0].buffer].variable;
}

void update_in_place(Program& program) {
  std::vector<Index> last_read(program.buffers.size(), -1);
  std::vector<int> updates;
  for (int i = 0; i < count_of(program.steps); ++i) {
    for (const Tile& tile : program.steps[i].reads) last_read[tile.buffer] = i;
    if (is_update(program, program.steps[i])) updates.push_back(i);
  }
  BufferAliases aliases(program);
  const Index yield = program.stages()[0].end;
  std::vector<int> needless;
  for (const int i : updates) {
    const Tile value = program.steps[i].reads[0];
    const Tile variable = program.steps[i].writes[0];
    const Buffer& fresh = program.buffers[value.buffer];
    if (fresh.variable || fresh.bytes != variable.layout.bytes() || !same_bytes(value, variable)) {
      continue;
    }
    // Another forward pass may update the variable again before this one's backward pass.
    if (fresh.lifetime.end > yield + 1) continue;
    const Index born = fresh.lifetime.begin;
    if (last_read[variable.buffer] <= born &&
        may_share(program.steps[born], variable.buffer, value.buffer)) {
      aliases.merge(value.buffer, variable.buffer);
      needless.push_back(i);
    }
  }

  for (Step& step : program.steps) aliases.rename(step);
  std::vector<int> kept;
  std::ranges::set_difference(axis_range(0, count_of(program.steps)), needless,
                              std::back_inserter(kept));
  program.select_steps(kept);
  aliases.rename(program.outputs);
}

void overwrite_dying_operands(Program& program) {
  BufferAliases aliases(program);
  for (Index i = 0; i < std::ssize(program.steps); ++i) {
    Step& step = program.steps[i];
    aliases.rename(step);
    if (!std::holds_alternative<steps::Compute>(step.action)) continue;
    for (const Tile& result : step.writes) {
      const Buffer& fresh = program.buffers[result.buffer];
      if (fresh.variable || fresh.lifetime.begin != i) continue;
      const auto dying = std::ranges::find_if(step.reads, [&](const Tile& operand) {
        const Buffer& old = program.buffers[operand.buffer];
        return !old.variable && old.lifetime.end == i + 1 && old.bytes == fresh.bytes &&
               may_share(step, operand.buffer, result.buffer);
      });
      if (dying == step.reads.end()) continue;
      aliases.merge(result.buffer, dying->buffer);
      aliases.rename(step);
    }
  }
  aliases.rename(program.outputs);
}

}  // namespace

void measure_lifetimes(Program& program) {
  for (Buffer& buffer : program.buffers) buffer.lifetime = {};
  const auto touch = [&](const std::vector<Tile>& tiles, Index step) {
    for (const Tile& tile : tiles) {
      Interval& lifetime = program.buffers[tile.buffer].lifetime;
      lifetime = {lifetime.empty() ? step : lifetime.begin, step + 1};
    }
  };
  for (Index i = 0; i < std::ssize(program.steps); ++i) {
    touch(program.steps[i].reads, i);
    touch(program.steps[i].writes, i);
  }
  touch({program.outputs.begin() + program.outputs_at_yield(), program.outputs.end()},
        std::ssize(program.steps));
}

void reuse_buffers(Program& program) {
  measure_lifetimes(program);
  update_in_place(program);
  measure_lifetimes(program);
  overwrite_dying_operands(program);
}

}  // namespace tilewise
