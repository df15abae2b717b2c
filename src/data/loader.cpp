#include "data/loader.hpp"

#include <sched.h>
#include "base/tasks.hpp"

namespace tilewise {

namespace {

/// Captured before any thread is pinned, since a new thread inherits its parent's affinity.
const cpu_set_t all_processors = []() noexcept {
  cpu_set_t set;
  sched_getaffinity(0, sizeof set, &set);
  return set;
}();

void read_runs(const Field& source, const std::vector<Draw>& draws, const Need& need,
               std::byte* target, bool on_all_threads) {
  const Shape& shape = need.shape;
  const Box& box = need.box.box;
  // Axes from `inner` on are whole, so a contiguous run spans them and part of the previous axis.
  int inner = count_of(shape);
  Index block = 1;
  while (inner > 2 && box[inner - 1].size() == shape[inner - 1]) block *= shape[--inner];
  const Interval cut = box[inner - 1];
  const Index length = cut.size() * block;
  Index runs = 1;
  for (int axis = 1; axis < inner - 1; ++axis) runs *= box[axis].size();

  const auto read_part = [&]<class T>(T* out, Interval part) {
    for (Index at = part.begin; at < part.end;) {
      Index entry = cut.begin * block + at % length;
      Index stride = shape[inner - 1] * block;
      for (Index axis = inner - 2, rest = at / length % runs; axis > 0; --axis) {
        entry += (box[axis].begin + rest % box[axis].size()) * stride;
        rest /= box[axis].size();
        stride *= shape[axis];
      }
      const Index count = std::min(length - at % length, part.end - at);
      source.read(draws[box[0].begin + at / length / runs], entry, std::span(out + at, count));
      at += count;
    }
  };
  constexpr Index part_bytes = Index{1} << 20;
  const Index parts = on_all_threads ? ceil_div(need.box.bytes(), part_bytes) : 1;
  with_type(need.box.dtype, [&]<class T>() {
    share_tasks(parts, [&](Index part) {
      read_part(reinterpret_cast<T*>(target), even_piece(volume(box), parts, part));
    });
  });
}

/// Reads sample `place` of `order` into each need that includes it, opening it at most once.
void read_sample(const Order& order, Index place, std::span<std::byte* const> targets) {
  Sample sample;
  for (int i = 0; i < count_of(order.needs); ++i) {
    const auto& [field, shape, layout] = order.needs[i];
    if (layout.bytes() == 0 || !layout.box[0].contains(place)) continue;
    if (sample.empty()) sample = open_sample(*order.dataset, order.draws[place]);
    const Box box(layout.box.begin() + 1, layout.box.end());
    with_type(layout.dtype, [&]<class T>() {
      T* first = reinterpret_cast<T*>(targets[i]) + (place - layout.box[0].begin) * volume(box);
      read_reshaped(sample.at(field), drop_front(shape), box, std::span(first, volume(box)));
    });
  }
}

}  // namespace

Delivery::Delivery(Order wanted, std::vector<std::byte> spare)
    : order(std::move(wanted)), memory_(std::move(spare)) {
  std::vector<Index> offsets = {0};
  for (const Need& need : order.needs)
    offsets.push_back(offsets.back() + round_up(need.box.bytes(), sizeof(double)));
  memory_.resize(offsets.back());
  for (const Index offset : offsets) targets.push_back(memory_.data() + offset);
}

std::span<std::byte> Delivery::of(const Need& need) const {
  const auto found = std::ranges::find(order.needs, need);
  ensure(found != order.needs.end(), "a box was not ordered");
  return {targets[found - order.needs.begin()], static_cast<std::size_t>(need.box.bytes())};
}

struct Loader::Work : Delivery {
  using Delivery::Delivery;

  Index started = 0;
  Index finished = 0;
  std::exception_ptr fault;

  bool has_more() const { return started < std::ssize(order.draws) && !fault; }
};

Loader::~Loader() {
  {
    const std::scoped_lock lock(guard_);
    is_closing_ = true;
  }
  change_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Loader::expect(const std::vector<Order>& orders) {
  const std::scoped_lock lock(guard_);
  // The next order reuses the buffer of a dropped one.
  std::vector<std::byte> spare;
  std::erase_if(pending_, [&](const std::shared_ptr<Work>& work) {
    if (std::ranges::count(orders, work->order) > 0) return false;
    if (work.use_count() == 1) spare = work->take_memory();
    return true;
  });
  for (const Order& order : orders) {
    if (wanted_threads_ == 0 || std::ranges::count(pending_, order, &Delivery::order) > 0) continue;
    pending_.push_back(std::make_shared<Work>(order, std::exchange(spare, {})));
    while (count_of(threads_) < wanted_threads_) threads_.emplace_back(&Loader::serve, this);
    change_.notify_all();
  }
}

void Loader::serve() {
  sched_setaffinity(0, sizeof all_processors, &all_processors);
  for (std::unique_lock lock(guard_); !is_closing_;) {
    if (const auto next = std::ranges::find_if(pending_, &Work::has_more); next != pending_.end()) {
      advance(std::shared_ptr(*next), lock);
    } else {
      change_.wait(lock);
    }
  }
}

void Loader::advance(const std::shared_ptr<Work>& work, std::unique_lock<std::mutex>& lock) {
  const Index place = work->started++;
  std::exception_ptr fault;
  lock.unlock();
  try {
    read_sample(work->order, place, work->targets);
  } catch (...) {
    fault = std::current_exception();
  }
  lock.lock();
  if (!work->fault) work->fault = fault;
  if (++work->finished == work->started && !work->has_more()) change_.notify_all();
}

void Loader::complete(const std::shared_ptr<Work>& work) {
  std::unique_lock lock(guard_);
  while (work->has_more()) advance(work, lock);
  change_.wait(lock, [&] { return work->finished == work->started; });
  if (work->fault) std::rethrow_exception(work->fault);
}

std::shared_ptr<const Delivery> Loader::deliver(const Order& order) {
  const auto found = std::ranges::find(pending_, order, &Delivery::order);
  std::shared_ptr<Work> work = found == pending_.end() ? std::make_shared<Work>(order) : *found;
  complete(work);
  return work;
}

void Loader::read(const std::shared_ptr<const Dataset>& dataset, const std::vector<Draw>& draws,
                  const Need& need, std::byte* target, bool on_all_threads) {
  ensure(need.shape.size() > 1 && need.shape[0] == std::ssize(draws),
         "an input lost its sample axis");
  if (need.box.bytes() == 0) return;
  if (!dataset->open)
    return read_runs(dataset->fields.at(need.field), draws, need, target, on_all_threads);
  for (const std::shared_ptr<Work>& work : pending_) {
    const Order& order = work->order;
    if (order.dataset != dataset || order.draws != draws ||
        std::ranges::count(order.needs, need) == 0)
      continue;
    complete(work);
    std::ranges::copy(work->of(need), target);
    return;
  }
  const Order order{dataset, draws, {need}};
  for (Index place = 0; place < std::ssize(draws); ++place) read_sample(order, place, {&target, 1});
}

}  // namespace tilewise
