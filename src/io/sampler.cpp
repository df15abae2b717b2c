#include "io/sampler.hpp"

#include "base/tasks.hpp"

namespace tilewise {

void shuffle(std::vector<Index>& items, RandomStream stream, Index step) {
  for (Index i = std::ssize(items) - 1; i > 0; --i) {
    std::swap(items[i], items[stream.bits(step, i) % (i + 1)]);
  }
}

Sampler::Sampler(std::shared_ptr<const Dataset> dataset, std::vector<Index> samples,
                 std::optional<RandomStream> shuffler)
    : dataset_(std::move(dataset)),
      samples_(std::move(samples)),
      shuffler_(shuffler),
      order_(samples_) {}

void Sampler::begin_pass(Index pass) {
  pass_ = pass;
  order_ = samples_;
  if (shuffler_ && pass > 0) shuffle(order_, *shuffler_, pass);
}

void Sampler::read(const std::string& field, Index first, const Shape& shape, const Layout& box,
                   std::byte* target, bool on_all_threads) const {
  const Field& source = dataset_->fields.at(field);
  // Axes from `inner` on are whole, so a run covers them and the box's part of the axis before.
  int inner = count_of(shape);
  Index block = 1;
  while (inner > 2 && box.box[inner - 1].size() == shape[inner - 1]) block *= shape[--inner];
  const Interval cut = box.box[inner - 1];
  const Index length = cut.size() * block;
  Index runs = 1;
  for (int axis = 1; axis < inner - 1; ++axis) runs *= box.box[axis].size();

  const auto read_part = [&]<class T>(T* out, Interval part) {
    for (Index at = part.begin; at < part.end;) {
      Index entry = cut.begin * block + at % length;
      Index stride = shape[inner - 1] * block;
      for (Index axis = inner - 2, rest = at / length % runs; axis > 0; --axis) {
        entry += (box.box[axis].begin + rest % box.box[axis].size()) * stride;
        rest /= box.box[axis].size();
        stride *= shape[axis];
      }
      const Index sample = order_[first + box.box[0].begin + at / length / runs];
      const Index count = std::min(length - at % length, part.end - at);
      source.read({sample, pass_}, entry, std::span(out + at, count));
      at += count;
    }
  };
  constexpr Index part_bytes = Index{1} << 20;
  const Index parts = on_all_threads ? ceil_div(box.bytes(), part_bytes) : 1;
  with_type(box.dtype, [&]<class T>() {
    share_tasks(parts, [&](Index part) {
      read_part(reinterpret_cast<T*>(target), even_piece(volume(box.box), parts, part));
    });
  });
}

}  // namespace tilewise
