#include "runtime/variables.hpp"

#include "base/error.hpp"

namespace tilewise {

std::byte* Variables::declare(const Declaration& variable) {
  const auto& [dtype, shape] = variable.type;
  Slot& slot = slots_[variable.name];
  if (!slot.memory) {
    slot = {variable.type, backend_.allocate(entries(shape) * size_of(dtype))};
    with_type(dtype, [&]<class T>() {
      std::fill_n(reinterpret_cast<T*>(slot.memory.get()), entries(variable.type.shape),
                  static_cast<T>(variable.initial));
    });
  }
  ensure(slot.type == variable.type, "a variable is declared with two types");
  return slot.memory.get();
}

Array Variables::read(const std::string& name) const {
  const Slot& slot = slots_.at(name);
  return to_array(slot.memory.get(), slot.type);
}

double Variables::read(const std::string& name, Index entry) const {
  const Slot& slot = slots_.at(name);
  const DType dtype = slot.type.dtype;
  return to_array(slot.memory.get() + entry * size_of(dtype), {dtype, {}}).values[0];
}

void Variables::write(const std::string& name, std::span<const double> values, Index first) {
  const Slot& slot = slots_.at(name);
  ensure(first + std::ssize(values) <= entries(slot.type.shape), "a write passes a variable's end");
  with_type(slot.type.dtype, [&]<class T>() {
    std::ranges::transform(values, reinterpret_cast<T*>(slot.memory.get()) + first,
                           [](double value) { return static_cast<T>(value); });
  });
}

Index Variables::bytes() const {
  Index total = 0;
  for (const auto& [name, slot] : slots_)
    total += entries(slot.type.shape) * size_of(slot.type.dtype);
  return total;
}

Array to_array(const std::byte* data, const Type& type) {
  return with_type(type.dtype, [&]<class T>() {
    const auto* first = reinterpret_cast<const T*>(data);
    return Array(type.shape, std::vector<double>(first, first + entries(type.shape)));
  });
}

}  // namespace tilewise
