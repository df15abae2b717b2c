#include "compiler/emitter.hpp"

#include "ops/convert.hpp"
#include "ops/fused.hpp"

namespace tilewise {
namespace {

Type type_of(const Tile& tile) { return {tile.layout.dtype, tile.layout.shape()}; }
bool is_empty(const Tile& tile) { return volume(tile.layout.box) == 0; }

}  // namespace

Tile Emitter::allocate(DType dtype, const Box& box, const AxisOrder& order) {
  const Layout layout = Layout::dense(dtype, box, order);
  program_.buffers.push_back({layout.bytes()});
  return {count_of(program_.buffers) - 1, 0, layout};
}

Tile Emitter::declare(const Declaration& variable) {
  const auto& [dtype, shape] = variable.type;
  Tile tile = allocate(dtype, whole_box(shape), row_major_order(count_of(shape)));
  program_.buffers.back().variable = variable;
  return tile;
}

bool Emitter::is_variable(const Tile& tile) const {
  return program_.buffers[tile.buffer].variable.has_value();
}

int Emitter::emit(Step step) {
  for (const Tile& tile : joined(step.reads, step.writes)) {
    if (const auto busy = busy_.extract(tile.buffer)) wait(busy.mapped());
  }
  step.origin = origin_;
  program_.steps.push_back(std::move(step));
  return count_of(program_.steps) - 1;
}

void Emitter::wait(int start) {
  Step step = program_.steps[start];
  step.action = steps::Wait{start};
  program_.steps.push_back(std::move(step));
}

void Emitter::feed(const std::string& name, const Shape& shape, const Tile& target) {
  if (!is_empty(target)) emit({steps::Feed{name, shape}, {}, {target}});
}

void Emitter::compute(std::shared_ptr<const Op> op, NodeTypes types, const Box& loops,
                      std::vector<Tile> operands, std::vector<Tile> results) {
  if (is_empty(results[0])) return;
  Call call{std::move(op), std::move(types), {}, {}, loops};
  for (const Tile& tile : operands) call.operands.push_back(tile.layout);
  for (const Tile& tile : results) call.results.push_back(tile.layout);
  emit({steps::Compute{std::move(call)}, std::move(operands), std::move(results)});
}

void Emitter::copy(const Tile& source, const Tile& target) {
  compute(std::make_shared<Copy>(), {{type_of(source)}, {type_of(target)}}, target.layout.box,
          {source}, {target});
}

void Emitter::fill(const Tile& target, double value) {
  const Fused::Code code{.constants = {value}, .results = {{0}}};
  compute(std::make_shared<Fused>(target.layout.shape(), code), {{}, {type_of(target)}},
          target.layout.box, {}, {target});
}

void Emitter::add(const Tile& term, const Tile& total) {
  const Fused::Code code{2, {}, {{Formula::named("Add"), {0, 1}}}, {{2}}};
  const Type type = type_of(total);
  compute(std::make_shared<Fused>(type.shape, code), {{type, type}, {type}}, total.layout.box,
          {total, term}, {total});
}

Tile Emitter::densify(const Tile& tile, const AxisOrder& order) {
  if (tile.layout.is_dense(order)) return tile;
  Tile dense = allocate(tile.layout.dtype, tile.layout.box, order);
  copy(tile, dense);
  return dense;
}

void Emitter::all_reduce(const Tile& tile, std::vector<int> group, Reduction reduction) {
  if (is_empty(tile)) return;
  const int start = emit({steps::AllReduce{std::move(group), reduction}, {}, {tile}});
  busy_[tile.buffer] = start;
}

void Emitter::exchange(const Tile& source, const std::vector<Transfer>& sends,
                       std::vector<int> peers, std::vector<Tile> inbox, const AxisOrder& order) {
  if (sends.empty() && inbox.empty()) return;
  steps::Exchange action{{}, std::move(peers)};
  std::vector<Tile> outbox;
  for (const auto& [peer, box] : sends) {
    action.send_peers.push_back(peer);
    outbox.push_back(densify(source.part(box), order));
  }
  wait(emit({std::move(action), std::move(outbox), std::move(inbox)}));
}

Tile Emitter::redistribute(const Tile& stored, const Distribution& from, const Distribution& to,
                           const AxisOrder& order) {
  const auto [sends, receives] = plan_exchange(from, to, rank_);
  const DType dtype = stored.layout.dtype;
  const Box needed = to.box(rank_);
  const bool in_place = contains(stored.layout.box, needed);
  Tile target = in_place ? stored.part(needed) : allocate(dtype, needed, order);
  std::vector<int> peers;
  std::vector<Tile> inbox;
  for (const auto& [peer, box] : receives) {
    const Tile place = target.part(box);
    if (peer != rank_) {
      peers.push_back(peer);
      inbox.push_back(place.layout.is_dense(order) ? place : allocate(dtype, box, order));
    } else if (!in_place) {
      copy(stored.part(box), place);
    }
  }
  exchange(stored, sends, peers, inbox, order);
  for (const Tile& letter : inbox) {
    if (letter.buffer != target.buffer) copy(letter, target.part(letter.layout.box));
  }
  return target;
}

Tile Emitter::accumulate(const Tile& terms, const Distribution& from, const Distribution& to,
                         const AxisOrder& order) {
  const auto [sends, receives] = plan_exchange(from, to, rank_);
  const DType dtype = terms.layout.dtype;
  const Box owned = to.box(rank_);
  // Ranks that end up with copies of one box must add in the same order to get the same bits.
  const bool in_place =
      contains(terms.layout.box, owned) && !(from.is_partial() && to.has_copies());
  std::vector<int> peers;
  std::vector<Tile> inbox;
  std::vector<Tile> addends;
  for (const auto& [peer, box] : receives) {
    if (peer != rank_) {
      peers.push_back(peer);
      addends.push_back(inbox.emplace_back(allocate(dtype, box, order)));
    } else if (!in_place) {
      addends.push_back(terms.part(box));
    }
  }
  exchange(terms, sends, peers, inbox, order);
  Tile total = in_place ? terms.part(owned) : allocate(dtype, owned, order);
  if (!in_place) fill(total, 0);
  for (const Tile& addend : addends) add(addend, total.part(addend.layout.box));
  return total;
}

Program Emitter::finish(std::vector<Tile> outputs) && {
  for (const auto [buffer, start] : busy_) wait(start);
  program_.outputs = std::move(outputs);
  return std::move(program_);
}

}  // namespace tilewise
