#include "compiler/overlap.hpp"

#include "compiler/reuse.hpp"
#include "ir/op.hpp"
#include "ops/convert.hpp"

namespace tilewise {
namespace {

/// A boundary is whole tiles of Winograd's algorithm.
constexpr Index boundary_rows = 4;
/// With fewer rows, too little of the work would be in the interior.
constexpr Index least_rows = 6 * boundary_rows;

/// A kernel, and the loop along which it reads its halos.
class HaloReader {
 public:
  HaloReader(const Step& step, const std::vector<Tile>& halos)
      : step_(step),
        call_(std::get<steps::Compute>(step.action).call),
        signature_(call_.op->signature(call_.types)),
        halos_(halos) {
    const auto read = std::ranges::find(step.reads, halos[0].buffer, &Tile::buffer);
    if (read == step.reads.end() || read->layout.box.size() != halos[0].layout.box.size()) return;
    operand_ = static_cast<int>(read - step.reads.begin());
    for (int axis = 0; axis < count_of(read->layout.box); ++axis) {
      if (read->layout.box[axis] != halos[0].layout.box[axis])
        loop_ = signature_.operands[operand_][axis].loop;
    }
  }

  /// The interior and then the boundaries, or nothing.
  std::vector<Step> parts() const {
    if (loop_ == Access::no_loop || !is_worthwhile()) return {};
    const Interval rows = call_.loops[loop_];
    const Interval first{rows.begin, rows.begin + boundary_rows};
    const Interval last{rows.begin + (rows.size() / boundary_rows - 1) * boundary_rows, rows.end};
    const Interval interior{reads_halo(part(first)) ? first.end : rows.begin,
                            reads_halo(part(last)) ? last.begin : rows.end};
    std::vector<Step> all = {part(interior)};
    if (interior.begin > rows.begin) all.push_back(part(first));
    if (interior.end < rows.end) all.push_back(part(last));
    const bool works = all.size() > 1 && !reads_halo(all[0]) &&
                       std::ranges::all_of(all, [&](const Step& one) { return is_as_dense(one); });
    return works ? all : std::vector<Step>();
  }

 private:
  bool is_worthwhile() const {
    const auto is_elementwise = [&](const Accesses& accesses) {
      const int axis = follower(accesses, loop_);
      return axis != Split::uncut && accesses[axis].window == Window{} && !accesses[axis].reach &&
             !accesses[axis].cyclic;
    };
    const auto is_halo = [&](const Tile& tile) { return tile.buffer == halos_[0].buffer; };
    Index repeated = 0;
    for (int i = 0; i < count_of(step_.reads); ++i) {
      if (follower(signature_.operands[i], loop_) == Split::uncut)
        repeated += step_.reads[i].layout.bytes();
    }
    return signature_.named && call_.loops[loop_].size() >= least_rows &&
           repeated <= halos_[0].layout.bytes() / 2 && std::ranges::all_of(halos_, is_halo) &&
           std::ranges::count_if(step_.reads, is_halo) == 1 &&
           std::ranges::all_of(signature_.results, is_elementwise);
  }

  Step part(Interval rows) const {
    Step step = step_;
    Call& call = std::get<steps::Compute>(step.action).call;
    call.loops[loop_] = rows;
    const int operands = count_of(step.reads);
    for (int tensor = 0; tensor < call.tensors(); ++tensor) {
      const bool writes = call.writes(tensor);
      const int i = writes ? tensor - operands : tensor;
      const Accesses& accesses = (writes ? signature_.results : signature_.operands)[i];
      const int axis = follower(accesses, loop_);
      if (axis == Split::uncut) continue;
      Tile& tile = (writes ? step.writes : step.reads)[i];
      const Index extent = (writes ? call.types.results : call.types.operands)[i].shape[axis];
      Box box = tile.layout.box;
      box[axis] = accesses[axis].touched(rows, signature_.loops[loop_], extent);
      tile = tile.part(box);
      call.layout(tensor) = tile.layout;
      call.offsets[tensor] = tile.offset;
    }
    return step;
  }

  bool reads_halo(const Step& part) const {
    return std::ranges::any_of(halos_, [&](const Tile& halo) {
      return volume(intersect(halo.layout.box, part.reads[operand_].layout.box)) > 0;
    });
  }

  bool is_as_dense(const Step& part) const {
    const Call& call = std::get<steps::Compute>(part.action).call;
    return std::ranges::all_of(axis_range(0, call.tensors()), [&](int tensor) {
      const AxisOrder order = call_.layout(tensor).order();
      return volume(call.layout(tensor).box) > 0 &&
             (call.layout(tensor).is_dense(order) || !call_.layout(tensor).is_dense(order));
    });
  }

  const Step& step_;
  const Call& call_;
  Signature signature_;
  const std::vector<Tile>& halos_;
  int operand_ = 0;
  int loop_ = Access::no_loop;
};

/// True for a GPU's copy that may run before `wait`, as of a filter into the kernel's format.
bool is_independent_copy(const Step& step, const Step& wait) {
  const auto* compute = std::get_if<steps::Compute>(&step.action);
  const auto same_buffer = [](const Tile& a, const Tile& b) { return a.buffer == b.buffer; };
  const std::vector<Tile> used = joined(step.reads, step.writes);
  return compute != nullptr && !compute->chain && compute->call.device != Device::cpu &&
         dynamic_cast<const Copy*>(compute->call.op.get()) != nullptr &&
         std::ranges::find_first_of(used, joined(wait.reads, wait.writes), same_buffer) ==
             used.end();
}

}  // namespace

void overlap_halos(Program& program) {
  std::vector<Step>& all = program.steps;
  Axes order;
  const int count = count_of(all);
  for (int i = 0; i < count; ++i) {
    const auto* wait = std::get_if<steps::Wait>(&all[i].action);
    const auto* exchange =
        wait == nullptr ? nullptr : std::get_if<steps::Exchange>(&all[wait->start].action);
    int reader = i + 1;
    while (exchange != nullptr && reader < count && is_independent_copy(all[reader], all[i]))
      ++reader;
    const auto* next = reader < count ? std::get_if<steps::Compute>(&all[reader].action) : nullptr;
    const bool is_candidate = exchange != nullptr && !exchange->accumulates &&
                              !all[i].writes.empty() && next != nullptr && !next->chain &&
                              (next->call.device == Device::cpu || wait->start == i - 1);
    const std::vector<Step> parts =
        is_candidate ? HaloReader(all[reader], all[i].writes).parts() : std::vector<Step>();
    if (parts.empty()) {
      order.push_back(i);
      continue;
    }
    const int interior = count_of(all);
    all.insert(all.end(), parts.begin(), parts.end());
    order = joined(std::move(order), axis_range(i + 1, reader));
    order =
        joined(joined(std::move(order), {interior, i}), axis_range(interior + 1, count_of(all)));
    i = reader;
  }
  if (count_of(all) == count) return;
  program.select_steps(order);
  measure_lifetimes(program);
}

}  // namespace tilewise
