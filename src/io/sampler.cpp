#include "io/sampler.hpp"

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
                   std::byte* target) const {
  const Field& source = dataset_->fields.at(field);
  // Axes from `inner` on are whole, so a run covers them and the box's part of the axis before.
  int inner = count_of(shape);
  Index block = 1;
  while (inner > 2 && box.box[inner - 1].size() == shape[inner - 1]) block *= shape[--inner];
  const Interval cut = box.box[inner - 1];
  const Index length = cut.size() * block;
  Index runs = 1;
  for (int axis = 1; axis < inner - 1; ++axis) runs *= box.box[axis].size();

  with_type(box.dtype, [&]<class T>() {
    auto* out = reinterpret_cast<T*>(target);
    for (Index place = box.box[0].begin; place < box.box[0].end; ++place) {
      for (Index run = 0; run < runs; ++run, out += length) {
        Index entry = cut.begin * block;
        Index stride = shape[inner - 1] * block;
        for (Index axis = inner - 2, rest = run; axis > 0; --axis) {
          entry += (box.box[axis].begin + rest % box.box[axis].size()) * stride;
          rest /= box.box[axis].size();
          stride *= shape[axis];
        }
        source.read({order_[first + place], pass_}, entry, std::span(out, length));
      }
    }
  });
}

}  // namespace tilewise
