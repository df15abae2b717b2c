#include "runtime/variables.hpp"

#include <ranges>

#include "base/error.hpp"
#include "scalar/integers.hpp"

namespace tilewise {
namespace {

template <class T> void store(const double* values, std::span<T> stored) {
  for (T& entry : stored) entry = converted<T>(*values++);
}

}  // namespace

template <class Visit>
void Variables::for_each_stored(const Shard& slot, Interval range, bool writes, Visit visit) const {
  with_any_type(slot.type.dtype, [&]<class T>() {
    std::vector<std::byte> copy;
    auto* stored = reinterpret_cast<T*>(slot.memory.get());
    // The runs within `range` are contiguous, from `first` on.
    Index first = 0;
    Index count = 0;
    for_each_run(slot.type.shape, slot.sharding.box(rank_), [&](Interval run) {
      first += intersect(run, {0, range.begin}).size();
      count += intersect(run, range).size();
    });
    const auto move = [&](T* target, const T* source) {
      driver_->copy_now(reinterpret_cast<std::byte*>(target),
                        reinterpret_cast<const std::byte*>(source), count * Index{sizeof(T)});
    };
    if (slot.device == Device::gpu) copy.resize(count * sizeof(T));
    T* const on_host = copy.empty() ? stored + first : reinterpret_cast<T*>(copy.data());
    if (!copy.empty() && !writes) move(on_host, stored + first);
    T* next = on_host;
    for_each_run(slot.type.shape, slot.sharding.box(rank_), [&](Interval run) {
      const Interval part = intersect(run, range);
      if (!part.empty()) visit(part.begin, std::span(next, part.size()));
      next += part.size();
    });
    if (!copy.empty() && writes) move(stored + first, on_host);
  });
}

void Variables::declare(const Declaration& variable) {
  const std::string& name = variable.name;
  const auto matches = [&](const Shard& slot) {
    return slot.type == variable.type && slot.sharding == variable.sharding &&
           slot.device == variable.device;
  };
  if (has(name)) return ensure(matches(slots_[name]), "a variable is declared in two ways");
  if (auto offered = offers_.extract(name); offered && matches(offered.mapped())) {
    slots_.insert(std::move(offered));
    taken_offers_.insert(name);
    return;
  }
  slots_[name] = {variable.type, variable.sharding, variable.device,
                  backends_[variable.device]->allocate(variable.bytes(rank_))};
  fill(name, [&](Index, std::span<double> values) { std::ranges::fill(values, variable.initial); });
}

void Variables::adopt(const Declaration& variable, Memory memory) {
  if (has(variable.name)) {
    declare(variable);
    if (address(variable.name) != memory.get()) ++generation_;
  }
  slots_[variable.name] = {variable.type, variable.sharding, variable.device, std::move(memory)};
}

Variables::Shard Variables::borrow(const std::string& name) {
  Shard& slot = slots_.at(name);
  // Executors that write the variable must bind it again.
  if (!std::exchange(slot.is_copy_on_write, true)) ++generation_;
  return slot;
}

void Variables::clear() {
  slots_.clear();
  offers_.clear();
  taken_offers_.clear();
  ++generation_;
}

std::byte* Variables::spare(const std::string& name) {
  Shard& slot = slots_.at(name);
  if (slot.is_copy_on_write && !slot.spare)
    slot.spare = backends_[slot.device]->allocate(bytes_of(slot));
  return slot.spare.get();
}

void Variables::use_spare(const std::string& name) {
  Shard& slot = slots_.at(name);
  slot.memory = std::exchange(slot.spare, {});
  slot.is_copy_on_write = false;
  ++generation_;
}

void Variables::make_writable(const std::string& name) {
  const Shard& slot = slots_.at(name);
  if (!slot.is_copy_on_write) return;
  const Index bytes = bytes_of(slot);
  if (slot.device == Device::gpu) {
    driver_->copy_now(spare(name), slot.memory.get(), bytes);
  } else {
    std::copy_n(slot.memory.get(), bytes, spare(name));
  }
  if (!slot.type.shape.empty()) copied_bytes_ += bytes;
  use_spare(name);
}

const Variables::Shard& Variables::writable(const std::string& name) {
  make_writable(name);
  return slots_.at(name);
}

Index Variables::bytes_of(const Shard& slot) const {
  return volume(slot.sharding.box(rank_)) * size_of(slot.type.dtype);
}

std::vector<std::string> Variables::names() const {
  const auto keys = std::views::keys(slots_);
  return {keys.begin(), keys.end()};
}

void Variables::lend(const std::string& name,
                     const std::function<void(const Box&, const std::byte*)>& use) const {
  const Shard& slot = slots_.at(name);
  const Box box = slot.sharding.box(rank_);
  if (volume(box) == 0 || !slot.sharding.has_first_copy(rank_)) return;
  if (slot.device == Device::cpu) return use(box, slot.memory.get());
  std::vector<std::byte> copy(volume(box) * size_of(slot.type.dtype));
  driver_->copy_now(copy.data(), slot.memory.get(), std::ssize(copy));
  use(box, copy.data());
}

void Variables::replace(const std::string& name,
                        const std::function<void(const Box&, std::byte*)>& write) {
  const Shard& slot = writable(name);
  if (!slot.type.shape.empty()) copied_bytes_ += bytes_of(slot);
  const Box box = slot.sharding.box(rank_);
  if (volume(box) == 0) return;
  if (slot.device == Device::cpu) return write(box, slot.memory.get());
  std::vector<std::byte> copy(volume(box) * size_of(slot.type.dtype));
  write(box, copy.data());
  driver_->copy_now(slot.memory.get(), copy.data(), std::ssize(copy));
}

void Variables::fill(const std::string& name, const EntrySource& source) {
  const Shard& slot = writable(name);
  const Index size = entries(slot.type.shape);
  std::vector<double> chunk(std::min(size, Index{1} << 14));
  for_each_stored(slot, {0, size}, true, [&](Index first, auto stored) {
    for (Index done = 0; done < std::ssize(stored); done += std::ssize(chunk)) {
      const std::span values(chunk.data(), std::min(std::ssize(chunk), std::ssize(stored) - done));
      source(first + done, values);
      store(values.data(), stored.subspan(done, values.size()));
    }
  });
}

void Variables::change(const std::string& name, const std::function<double(Index, double)>& next) {
  const Shard& slot = writable(name);
  const Interval all = {0, entries(slot.type.shape)};
  std::vector<double> values;
  for_each_stored(slot, all, false, [&](Index first, auto stored) {
    for (const double value : stored) values.push_back(next(first++, value));
  });
  const double* value = values.data();
  for_each_stored(slot, all, true, [&](Index, auto stored) {
    store(std::exchange(value, value + stored.size()), stored);
  });
}

void Variables::write(const std::string& name, Index entry, double value) {
  for_each_stored(writable(name), {entry, entry + 1}, true,
                  [&](Index, auto stored) { store(&value, stored); });
}

std::vector<double> Variables::share(const std::string& name, Interval range) const {
  const Shard& slot = slots_.at(name);
  // Adding a negative zero changes no number, not even a zero's sign.
  std::vector<double> values(range.size(), -0.0);
  if (!slot.sharding.has_first_copy(rank_)) return values;
  for_each_stored(slot, range, false, [&](Index first, auto stored) {
    std::ranges::copy(stored, values.begin() + (first - range.begin));
  });
  return values;
}

Index Variables::bytes() const {
  Index total = 0;
  for (const auto& [name, slot] : slots_) total += bytes_of(slot);
  return total;
}

Array to_array(const std::byte* data, const Type& type) {
  return with_any_type(type.dtype, [&]<class T>() {
    const auto* first = reinterpret_cast<const T*>(data);
    return Array(type.shape, std::vector<double>(first, first + entries(type.shape)));
  });
}

}  // namespace tilewise
