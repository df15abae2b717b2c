#include "data/cache.hpp"
#include <cmath>

namespace tilewise {

namespace {

/// Approximate memory overhead of one cached field, excluding its values.
constexpr Index entry_bytes = 1024;

/// Stores the values as bytes if that is lossless, as for pixels and labels. Returns the volume and
/// its size in bytes.
template <class T>
std::pair<Volume, Index> in_least_memory(std::vector<T> values, const Shape& shape) {
  const auto keep = [&]<class Stored>(std::vector<Stored> kept, char kind) {
    const auto owner = std::make_shared<const std::vector<Stored>>(std::move(kept));
    const std::span bytes = std::as_bytes(std::span(*owner));
    return std::pair(volume_in_memory("", shape, {kind, sizeof(Stored)}, {owner, bytes}),
                     std::ssize(bytes));
  };
  const auto is_byte = [](T x) {
    return !std::signbit(x) && x < 256 && x == static_cast<T>(static_cast<int>(x));
  };
  if (!std::ranges::all_of(values, is_byte)) return keep(std::move(values), 'f');
  return keep(std::vector<std::uint8_t>(values.begin(), values.end()), 'u');
}

}  // namespace

struct SampleCache::Entry {
  /// Metadata only: its `read` is null.
  Volume outline;
  std::mutex guard;
  /// The cached values of `box`, which were read with an element size of `precision` bytes.
  Volume kept;
  Box box;
  Index precision = 0;
  Index bytes = 0;
};

void SampleCache::serve(Dataset& dataset) {
  dataset.open = [this, number = datasets_++, source = std::move(dataset.open)](Draw draw) {
    return open({number, draw.sample}, [&source, draw] { return source(draw); });
  };
}

bool SampleCache::reserve(Index bytes) {
  const std::scoped_lock lock(guard_);
  if (bytes > room_) return false;
  room_ -= bytes;
  return true;
}

Sample SampleCache::open(Key key, const std::function<Sample()>& load) {
  std::unique_lock lock(guard_);
  const auto files = std::make_shared<Sample>();
  if (!samples_.contains(key)) {
    lock.unlock();
    *files = load();
    if (!reserve(entry_bytes * std::ssize(*files))) return *files;
    lock.lock();
    for (const auto& [field, part] : *files)
      samples_[key].try_emplace(field, new Entry{{part.name, part.shape, nullptr, part.order}});
  }
  Sample sample;
  for (const auto& [field, entry] : samples_[key]) {
    const auto from_file = [=] { return (files->empty() ? *files = load() : *files).at(field); };
    sample[field] = entry->outline;
    sample[field].read = [=, this](const Box& box, const Landing& landing) {
      read(*entry, box, landing, from_file);
    };
  }
  return sample;
}

void SampleCache::read(Entry& entry, const Box& box, const Landing& landing,
                       const std::function<Volume()>& load) {
  const std::scoped_lock lock(entry.guard);
  std::visit(
      [&]<class T>(T*) {
        constexpr Index size = sizeof(T);
        if (entry.precision != size || !contains(entry.box, box)) {
          const Box wanted = entry.precision == size ? hull(entry.box, box) : box;
          // Floats may replace an entry that was read as doubles, but not the reverse.
          if ((entry.precision > 0 && entry.precision < size) || !reserve(volume(wanted) * size))
            return load().read(box, landing);
          const Index before = entry.bytes;
          std::tie(entry.kept, entry.bytes) =
              in_least_memory(load().values<T>(wanted), shape_of(wanted));
          entry.box = wanted;
          entry.precision = size;
          reserve(entry.bytes - before - volume(wanted) * size);
        }
        entry.kept.read(within(box, entry.box), landing);
      },
      landing.corner);
}

}  // namespace tilewise
