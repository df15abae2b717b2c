#include "compiler/emitter.hpp"

#include "ops/convert.hpp"
#include "ops/fused.hpp"

namespace tilewise {
namespace {

Type type_of(const Tile& tile) { return {widened(tile.layout.dtype), tile.layout.shape()}; }
bool is_empty(const Tile& tile) { return volume(tile.layout.box) == 0; }

}  // namespace

Tile Emitter::allocate(Medium medium, const Box& box, const AxisOrder& order) {
  const Layout layout = Layout::dense(medium.dtype, box, order);
  program_.buffers.push_back({layout.bytes(), medium.device});
  return {count_of(program_.buffers) - 1, 0, layout};
}

std::vector<Tile> Emitter::allocate_together(Medium medium, const std::vector<Box>& boxes,
                                             const AxisOrder& order) {
  Index& bytes = program_.buffers.emplace_back(0, medium.device).bytes;
  std::vector<Tile> tiles;
  for (const Box& box : boxes) {
    const Layout layout =
        Layout::dense(medium.dtype, box, order.empty() ? row_major_order(count_of(box)) : order);
    tiles.push_back({count_of(program_.buffers) - 1, round_up(bytes, memory_alignment), layout});
    bytes = tiles.back().offset + layout.bytes();
  }
  return tiles;
}

Tile Emitter::declare(const Declaration& variable) {
  Tile tile = allocate({variable.type.dtype, variable.device}, variable.sharding.box(rank_),
                       row_major_order(count_of(variable.type.shape)));
  program_.buffers.back().variable = std::make_shared<Declaration>(variable);
  return tile;
}

bool Emitter::is_variable(const Tile& tile) const {
  return program_.buffers[tile.buffer].variable != nullptr;
}

int Emitter::emit(Step step) {
  for (Tile& tile : step.reads) {
    if (const auto found = replaced_.find(tile.buffer); found != replaced_.end())
      tile.buffer = found->second;
  }
  for (const Tile& tile : joined(step.reads, step.writes)) {
    if (const auto busy = busy_.extract(tile.buffer)) wait(busy.mapped());
  }
  step.cause = cause_;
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
  Call call{std::move(op), std::move(types), {}, {}, loops, program_.device(results[0])};
  for (const Tile& tile : operands) call.operands.push_back(tile.layout);
  for (const Tile& tile : results) call.results.push_back(tile.layout);
  for (const Tile& tile : joined(operands, results)) call.offsets.push_back(tile.offset);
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
  return densify(tile, order, medium_of(tile));
}

Tile Emitter::densify(const Tile& tile, const AxisOrder& order, Medium medium) {
  Tile dense = tile;
  if (!tile.layout.is_dense(order) || tile.layout.dtype != medium.dtype) {
    dense = allocate({medium.dtype, program_.device(tile)}, tile.layout.box, order);
    copy(tile, dense);
  }
  if (program_.device(tile) == medium.device) return dense;
  Tile moved = allocate(medium, tile.layout.box, order);
  if (!is_empty(moved)) emit({steps::Move{}, {dense}, {moved}});
  return moved;
}

void Emitter::all_reduce(const Tile& tile, std::vector<int> group, Reduction reduction) {
  const DType dtype = tile.layout.dtype;
  const Tile whole{
      tile.buffer, 0, {dtype, {{0, program_.buffers[tile.buffer].bytes / size_of(dtype)}}, {1}}};
  if (is_empty(whole)) return;
  const int start = emit({steps::AllReduce{std::move(group), reduction}, {}, {whole}});
  busy_[tile.buffer] = start;
}

std::optional<int> Emitter::exchange(const Tile& source, const std::vector<Transfer>& sends,
                                     std::vector<int> peers, std::vector<Tile> received,
                                     const AxisOrder& order) {
  if (sends.empty() && received.empty()) return std::nullopt;
  steps::Exchange action{{}, std::move(peers)};
  std::vector<Tile> sent;
  for (const auto& [peer, box] : sends) {
    action.send_peers.push_back(peer);
    sent.push_back(densify(source.part(box), order));
    bytes_sent_ += sent.back().layout.bytes();
  }
  return emit({std::move(action), std::move(sent), std::move(received)});
}

Tile Emitter::redistribute(const Tile& stored, const Distribution& from, const Distribution& to,
                           const AxisOrder& order) {
  const auto [sends, receives] = plan_exchange(from, to, rank_);
  const Medium medium = medium_of(stored);
  const Box needed = to.box(rank_);
  const bool in_place = contains(stored.layout.box, needed);
  Tile target = in_place ? stored.part(needed) : allocate(medium, needed, order);
  std::vector<int> peers;
  std::vector<Tile> received;
  for (const auto& [peer, box] : receives) {
    const Tile place = target.part(box);
    if (peer != rank_) {
      peers.push_back(peer);
      received.push_back(place.layout.is_dense(order) ? place : allocate(medium, box, order));
    } else if (!in_place) {
      copy(stored.part(box), place);
    }
  }
  if (const auto start = exchange(stored, sends, peers, received, order)) wait(*start);
  for (const Tile& message : received) {
    if (message.buffer != target.buffer) copy(message, target.part(message.layout.box));
  }
  return target;
}

Accumulation Emitter::start_accumulating(const Tile& terms, const Distribution& from,
                                         const Distribution& to, const AxisOrder& order) {
  const auto [sends, receives] = plan_exchange(from, to, rank_);
  const Box owned = to.box(rank_);
  // Partial results are far larger than their reduced shard. Replicas of that must also add in the
  // same order to get the same bits.
  const bool in_place = contains(terms.layout.box, owned) && !from.is_partial();
  std::vector<int> peers;
  std::vector<Box> boxes;
  for (const auto& [peer, box] : receives) {
    if (peer == rank_) continue;
    peers.push_back(peer);
    boxes.push_back(box);
  }
  const std::vector<Tile> received = allocate_together(medium_of(terms), boxes, order);
  std::vector<Tile> addends = received;
  if (const auto own = std::ranges::find(receives, rank_, &Transfer::peer);
      own != receives.end() && !in_place) {
    addends.insert(addends.begin() + (own - receives.begin()), terms.part(own->box));
  }
  const std::optional<int> start = exchange(terms, sends, peers, received, order);
  if (start) std::get<steps::Exchange>(program_.steps[*start].action).accumulates = true;
  return {start, terms, addends, owned, order, in_place};
}

Tile Emitter::accumulate(const Accumulation& started) {
  const auto& [start, terms, addends, owned, order, in_place] = started;
  if (start) wait(*start);
  Tile total = in_place ? terms.part(owned) : allocate(medium_of(terms), owned, order);
  const bool first_fills = !in_place && !addends.empty() && addends[0].layout.box == owned;
  if (first_fills) copy(addends[0], total);
  if (!first_fills && !in_place) fill(total, 0);
  for (const Tile& addend : std::span(addends).subspan(first_fills ? 1 : 0))
    add(addend, total.part(addend.layout.box));
  return total;
}

void Emitter::wait_for_all_reduces() {
  for (const auto [buffer, start] : std::exchange(busy_, {})) wait(start);
}

void Emitter::yield(std::vector<Tile> outputs, std::map<int, int> replaced) {
  wait_for_all_reduces();
  emit({steps::Yield{}, std::move(outputs)});
  replaced_ = std::move(replaced);
}

Program Emitter::finish(std::vector<Tile> outputs) && {
  wait_for_all_reduces();
  program_.outputs = std::move(outputs);
  return std::move(program_);
}

}  // namespace tilewise
