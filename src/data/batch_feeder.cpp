#include "data/batch_feeder.hpp"

#include <cmath>

#include "base/stopwatch.hpp"

namespace tilewise {

BatchFeeder::BatchFeeder(const Data& data, Communicator& ranks, std::optional<Mixup> mixup,
                         int io_threads, bool on_all_threads)
    : data_(data),
      ranks_(ranks),
      mixup_(mixup),
      on_all_threads_(on_all_threads),
      loader_(io_threads) {}

const std::shared_ptr<const Dataset>& BatchFeeder::dataset_of(const MicroBatch& batch) const {
  return data_.samplers.at(batch.samples.mode).dataset();
}

const Scatter& BatchFeeder::scatter_for(const MicroBatch& batch) {
  return scatters_.try_emplace(batch.needs, ranks_, *batch.needs).first->second;
}

void BatchFeeder::prefetch(std::span<const MicroBatch> upcoming) {
  // This frees its memory for the next order.
  if (loaded_.batch != upcoming[0]) loaded_ = {};
  std::vector<Order> orders;
  for (const MicroBatch& batch : upcoming) {
    const auto& dataset = dataset_of(batch);
    if (!dataset->open || batch.samples.places.empty() || orders.size() == 2) continue;
    orders.push_back({dataset, data_.draws(batch.samples),
                      dataset->is_scattered ? scatter_for(batch).needs_to_read() : *batch.needs});
  }
  std::erase_if(orders, [](const Order& order) { return order.needs.empty(); });
  loader_.expect(orders);
}

void BatchFeeder::begin(const MicroBatch& batch) {
  if (loaded_.batch == batch) return;
  loaded_ = {};
  const auto& dataset = dataset_of(batch);
  if (!dataset->open || dataset->is_stable || batch.samples.places.empty()) return;
  const auto load = [&](const std::vector<Draw>& draws) {
    return dataset->is_scattered ? scatter_for(batch).run(loader_, dataset, draws)
                                 : loader_.deliver({dataset, draws, *batch.needs});
  };
  Stopwatch watch;
  loaded_ = {
      batch, load(data_.draws(batch.samples)),
      mixup_ && batch.samples.mode == Mode::train ? load(mixup_partners(*mixup_, batch)) : nullptr};
  seconds += watch.lap();
}

void BatchFeeder::read(const MicroBatch& batch, const Need& need, std::byte* target) {
  Stopwatch watch;
  if (!loaded_.samples) {
    loader_.read(dataset_of(batch), data_.draws(batch.samples), need, target, on_all_threads_);
  } else if (need.box.bytes() > 0) {
    std::ranges::copy(loaded_.samples->of(need), target);
  }
  if (mixup_ && batch.samples.mode == Mode::train && need.box.bytes() > 0)
    blend(*mixup_, batch, need, target);
  seconds += watch.lap();
}

void BatchFeeder::clear() {
  loaded_ = {};
  loader_.expect({});
}

std::vector<Draw> BatchFeeder::mixup_partners(const Mixup& mixup, const MicroBatch& batch) const {
  const std::vector<Mixup::Blend> all = mixup.blends(batch.step, batch.whole_batch);
  const Index first = batch.samples.places.begin - batch.first_sample;
  const std::vector<Draw> draws =
      data_.draws({Mode::train, batch.samples.pass, {first, first + batch.whole_batch}});
  std::vector<Draw> partners;
  for (const Mixup::Blend& each :
       std::span(all).subspan(batch.first_sample, batch.samples.places.size()))
    partners.push_back(draws[each.partner]);
  return partners;
}

void BatchFeeder::blend(const Mixup& mixup, const MicroBatch& batch, const Need& need,
                        std::byte* target) {
  const std::vector<Mixup::Blend> all = mixup.blends(batch.step, batch.whole_batch);
  const std::span blends = std::span(all).subspan(batch.first_sample, batch.samples.places.size());
  with_type(need.box.dtype, [&]<class T>() {
    std::vector<T> others(volume(need.box.box));
    auto* const bytes = reinterpret_cast<std::byte*>(others.data());
    if (loaded_.partners) {
      std::ranges::copy(loaded_.partners->of(need), bytes);
    } else {
      loader_.read(dataset_of(batch), mixup_partners(mixup, batch), need, bytes, on_all_threads_);
    }
    const Interval samples = need.box.box[0];
    const Index size = std::ssize(others) / samples.size();
    for (Index i = 0; i < std::ssize(others); ++i) {
      T& own = reinterpret_cast<T*>(target)[i];
      own = std::lerp(others[i], own, static_cast<T>(blends[samples.begin + i / size].share));
    }
  });
}

}  // namespace tilewise
