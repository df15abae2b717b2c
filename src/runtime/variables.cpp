#include "runtime/variables.hpp"

#include <ranges>

#include "base/error.hpp"

namespace tilewise {

template <class Visit>
void Variables::for_each_stored(const Slot& slot, Interval range, bool writes, Visit visit) const {
  with_type(slot.type.dtype, [&]<class T>() {
    std::vector<T> copy;
    auto* stored = reinterpret_cast<T*>(slot.memory.get());
    // The runs within `range` lie side by side, from `first` on.
    Index first = 0;
    Index count = 0;
    for_each_run(slot.type.shape, slot.home.box(rank_), [&](Interval run) {
      first += intersect(run, {0, range.begin}).size();
      count += intersect(run, range).size();
    });
    const auto move = [&](T* target, const T* source) {
      driver_->copy_now(reinterpret_cast<std::byte*>(target),
                        reinterpret_cast<const std::byte*>(source), count * Index{sizeof(T)});
    };
    if (slot.device == Device::gpu) copy.resize(count);
    if (!copy.empty() && !writes) move(copy.data(), stored + first);
    T* next = copy.empty() ? stored + first : copy.data();
    for_each_run(slot.type.shape, slot.home.box(rank_), [&](Interval run) {
      const Interval part = intersect(run, range);
      if (!part.empty()) visit(part.begin, std::span(next, part.size()));
      next += part.size();
    });
    if (!copy.empty() && writes) move(stored + first, copy.data());
  });
}

std::byte* Variables::declare(const Declaration& variable) {
  if (!has(variable.name)) {
    slots_[variable.name] = {variable.type, variable.home, variable.device,
                             backends_[variable.device]->allocate(variable.bytes(rank_))};
    fill(variable.name,
         [&](Index, std::span<double> values) { std::ranges::fill(values, variable.initial); });
  }
  const Slot& slot = slots_[variable.name];
  ensure(slot.type == variable.type && slot.home == variable.home && slot.device == variable.device,
         "a variable is declared in two ways");
  return slot.memory.get();
}

std::vector<std::string> Variables::names() const {
  const auto keys = std::views::keys(slots_);
  return {keys.begin(), keys.end()};
}

void Variables::lend(const std::string& name,
                     const std::function<void(const Box&, const std::byte*)>& use) const {
  const Slot& slot = slots_.at(name);
  const Box box = slot.home.box(rank_);
  if (volume(box) == 0 || !slot.home.has_first_copy(rank_)) return;
  if (slot.device == Device::cpu) return use(box, slot.memory.get());
  std::vector<std::byte> copy(volume(box) * size_of(slot.type.dtype));
  driver_->copy_now(copy.data(), slot.memory.get(), std::ssize(copy));
  use(box, copy.data());
}

void Variables::replace(const std::string& name,
                        const std::function<void(const Box&, std::byte*)>& write) {
  const Slot& slot = slots_.at(name);
  const Box box = slot.home.box(rank_);
  if (volume(box) == 0) return;
  if (slot.device == Device::cpu) return write(box, slot.memory.get());
  std::vector<std::byte> copy(volume(box) * size_of(slot.type.dtype));
  write(box, copy.data());
  driver_->copy_now(slot.memory.get(), copy.data(), std::ssize(copy));
}

void Variables::fill(const std::string& name, const EntrySource& source) {
  const Slot& slot = slots_.at(name);
  const Index size = entries(slot.type.shape);
  std::vector<double> chunk(std::min(size, Index{1} << 14));
  for_each_stored(slot, {0, size}, true, [&](Index first, auto stored) {
    for (Index done = 0; done < std::ssize(stored); done += std::ssize(chunk)) {
      const std::span values(chunk.data(), std::min(std::ssize(chunk), std::ssize(stored) - done));
      source(first + done, values);
      std::ranges::copy(values, stored.begin() + done);
    }
  });
}

void Variables::change(const std::string& name, const std::function<double(Index, double)>& next) {
  const Slot& slot = slots_.at(name);
  const Interval all = {0, entries(slot.type.shape)};
  std::vector<double> values;
  for_each_stored(slot, all, false, [&](Index first, auto stored) {
    for (const double value : stored) values.push_back(next(first++, value));
  });
  auto value = values.begin();
  for_each_stored(slot, all, true, [&](Index, auto stored) {
    for (auto& entry : stored) entry = *value++;
  });
}

void Variables::write(const std::string& name, Index entry, double value) {
  for_each_stored(slots_.at(name), {entry, entry + 1}, true,
                  [&](Index, auto stored) { stored[0] = value; });
}

std::vector<double> Variables::share(const std::string& name, Interval range) const {
  const Slot& slot = slots_.at(name);
  // Adding a negative zero changes no number, not even a zero's sign.
  std::vector<double> values(range.size(), -0.0);
  if (!slot.home.has_first_copy(rank_)) return values;
  for_each_stored(slot, range, false, [&](Index first, auto stored) {
    std::ranges::copy(stored, values.begin() + (first - range.begin));
  });
  return values;
}

Index Variables::bytes() const {
  Index total = 0;
  for (const auto& [name, slot] : slots_)
    total += volume(slot.home.box(rank_)) * size_of(slot.type.dtype);
  return total;
}

Array to_array(const std::byte* data, const Type& type) {
  return with_type(type.dtype, [&]<class T>() {
    const auto* first = reinterpret_cast<const T*>(data);
    return Array(type.shape, std::vector<double>(first, first + entries(type.shape)));
  });
}

}  // namespace tilewise
