#include "compiler/traffic.hpp"

#include "base/error.hpp"

namespace tilewise {
namespace {

Index ring_bytes(Index bytes, int ranks) { return 2 * (bytes - bytes / ranks); }

}  // namespace

Traffic::Traffic(const Graph& graph, const Partition& partition, Emitter& emitter)
    : graph_(graph),
      partition_(partition),
      emitter_(emitter),
      buckets_(fill_buckets(graph, partition)) {}

void Traffic::set_cause(int origin, Phase phase) {
  origin_ = origin;
  phase_ = phase;
  emitter_.set_cause({origin, phase});
}

void Traffic::note(Movement::Kind kind, const Distribution& from, const Distribution& to,
                   Index bytes) {
  movements.push_back({kind, origin_, phase_, from.shape, from.split, to.split, bytes});
}

Tile Traffic::fetch(ValueId value, const Tile& stored, const Distribution& need,
                    const AxisOrder& order) {
  using enum Movement::Kind;
  const Distribution& owned = partition_.owned[value];
  const Mesh& mesh = owned.split.mesh;
  const bool all_need_all = need.split.mesh.flat() == mesh.flat() && need.copies() == mesh.ranks();
  if (all_need_all && widened(stored.layout.dtype) == stored.layout.dtype &&
      !is_local(owned, need) && is_latency_bound(entries(need.shape), mesh.ranks())) {
    Tile whole = gather_by_sum(stored, owned, order);
    note(gather, owned, need, ring_bytes(whole.layout.bytes(), mesh.ranks()));
    return whole;
  }
  const Index before = emitter_.bytes_sent();
  Tile tile = emitter_.redistribute(stored, owned, need, order);
  const auto kind =
      need.copies() > owned.copies() ? gather : (need.is_cut_like(owned) ? halo : redistribute);
  if (!is_local(owned, need)) note(kind, owned, need, emitter_.bytes_sent() - before);
  return tile;
}

Tile Traffic::gather_by_sum(const Tile& stored, const Distribution& owned, const AxisOrder& order) {
  const Mesh& mesh = owned.split.mesh;
  const int rank = emitter_.rank();
  Tile whole = emitter_.allocate(emitter_.medium_of(stored),
                                 Distribution{owned.shape, {mesh}}.box(rank), order);
  // Adding a negative zero changes no number, not even a zero's sign.
  emitter_.fill(whole, -0.0);
  if (owned.has_first_copy(rank))
    emitter_.copy(stored.part(owned.box(rank)), whole.part(owned.box(rank)));
  emitter_.all_reduce(whole, axis_range(mesh.first, mesh.first + mesh.ranks()), Reduction::sum);
  return whole;
}

std::optional<Tile> Traffic::place_in_bucket(Produced result, const AxisOrder& order) {
  const int bucket = buckets_.bucket_of[value_of(result)];
  if (bucket == Buckets::none) return std::nullopt;
  const DType dtype = graph_.type(value_of(result)).dtype;
  if (!places_.contains(value_of(result))) {
    std::vector<Box> boxes;
    for (const Produced member : buckets_.members[bucket])
      boxes.push_back(computed(member).box(emitter_.rank()));
    const std::vector<Tile> places =
        emitter_.allocate_together({dtype, graph_.device(graph_.nodes[result.node])}, boxes, {});
    for (int i = 0; i < count_of(boxes); ++i)
      places_[value_of(buckets_.members[bucket][i])] = places[i];
  }
  Tile place = places_.at(value_of(result));
  place.layout = Layout::dense(dtype, place.layout.box, order);
  return place;
}

void Traffic::all_reduce(Produced result, Index bytes) {
  const Distribution& terms = computed(result);
  note(Movement::Kind::all_reduce, terms, terms, ring_bytes(bytes, terms.terms()));
  const int bucket = buckets_.bucket_of[value_of(result)];
  if (value_of(buckets_.members[bucket].back()) != value_of(result)) return;
  emitter_.all_reduce(places_.at(value_of(result)), terms.partners(emitter_.rank()),
                      partition_.tilings[result.node].signature.reduction(result.result));
}

void Traffic::combine(Produced result, const Tile& terms, const AxisOrder& order) {
  const ValueId value = value_of(result);
  const Distribution& from = computed(result);
  const Distribution& to = partition_.owned[value];
  if (from.has_boxes_of(to)) {
    if (from.is_partial()) all_reduce(result, terms.layout.bytes());
    return;
  }
  ensure(partition_.tilings[result.node].signature.reduction(result.result) == Reduction::sum,
         "only sums can be scattered");
  const Index before = emitter_.bytes_sent();
  Accumulation started = emitter_.start_accumulating(terms, from, to, order);
  note(from.is_partial() ? Movement::Kind::reduce_scatter : Movement::Kind::halo_sum, from, to,
       emitter_.bytes_sent() - before);
  if (!buckets_.can_wait[value]) {
    totals_[value] = emitter_.accumulate(started);
    return;
  }
  // Each keeps a whole gradient alive, so only about a bucket's worth may be in flight behind the
  // oldest.
  in_flight_.emplace_back(value, std::move(started));
  Index behind = 0;
  for (const auto& [unused, each] : in_flight_) behind += each.terms.layout.bytes();
  while ((behind -= in_flight_.front().second.terms.layout.bytes()) >= bucket_bytes)
    finish_oldest();
}

void Traffic::finish_oldest() {
  totals_[in_flight_.front().first] = emitter_.accumulate(in_flight_.front().second);
  in_flight_.pop_front();
}

std::optional<Tile> Traffic::total(ValueId value) {
  const auto is_it = [&](const auto& each) { return each.first == value; };
  while (std::ranges::any_of(in_flight_, is_it)) finish_oldest();
  const auto found = totals_.extract(value);
  return found ? std::optional(found.mapped()) : std::nullopt;
}

}  // namespace tilewise
