#include "inference/tile_store.hpp"

#include "io/formats/raw.hpp"

namespace tilewise {
namespace {

constexpr Index most_stored_in_memory = Index{32} << 20;
constexpr Index staged_slab_entries = Index{1} << 21;

}  // namespace

TileStore::TileStore(std::string name, Shape shape, Encoding encoding)
    : name_(std::move(name)),
      shape_(std::move(shape)),
      encoding_(encoding.size == 1 ? encoding : Encoding()) {
  const Index bytes = entries(shape_) * encoding_.size;
  if (bytes <= most_stored_in_memory) {
    memory_.resize(bytes);
  } else {
    file_.emplace(bytes);
  }
}

void TileStore::put(const Box& box, std::span<const float> values) {
  std::vector<std::uint8_t> small;
  if (encoding_.size == 1) small.assign(values.begin(), values.end());
  const std::span bytes =
      encoding_.size == 1 ? std::as_bytes(std::span(small)) : std::as_bytes(values);
  const std::scoped_lock lock(guard_);
  if (values.empty() || !tiles_.try_emplace(corner_of(box), box, end_).second) return;
  ensure(end_ + std::ssize(bytes) <= entries(shape_) * encoding_.size, "stored tiles overlap");
  if (file_) {
    file_->write(end_, bytes);
  } else {
    std::ranges::copy(bytes, memory_.begin() + end_);
  }
  end_ += std::ssize(bytes);
}

Volume TileStore::volume() const {
  ensure(end_ == entries(shape_) * encoding_.size, "a stored array lacks a tile");
  const ByteSource source = file_ ? ByteSource{end_, std::bind_front(&ScratchFile::read, &*file_)}
                                  : source_of({nullptr, memory_});
  return {name_, shape_,
          [source, self = shared_from_this()](const Box& box, const Landing& landing) {
            const auto overlaps = [](Interval a, Interval b) { return !intersect(a, b).empty(); };
            for (const auto& [corner, tile] : self->tiles_) {
              const auto& [own, offset] = tile;
              if (!std::ranges::equal(own, box, overlaps)) continue;
              const Box part = intersect(own, box);
              raw_volume("", shape_of(own), self->encoding_, source, offset)
                  .read(within(part, own), landing.of(part, box));
            }
          }};
}

Volume staged(const Volume& source) {
  const Volume stored = rearranged(source, source.order);
  const auto store = std::make_shared<TileStore>(source.name, stored.shape);
  for_each_slab(whole_box(stored.shape), row_major_order(count_of(stored.shape)),
                staged_slab_entries,
                [&](const Box& slab) { store->put(slab, stored.values<float>(slab)); });
  return rearranged(store->volume(), inverse(source.order));
}

}  // namespace tilewise
