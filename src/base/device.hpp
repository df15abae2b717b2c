#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

namespace tilewise {

enum class Device : std::uint8_t { cpu, gpu };

inline constexpr std::array all_devices = {Device::cpu, Device::gpu};

constexpr std::string_view name_of(Device device) { return device == Device::cpu ? "CPU" : "GPU"; }

template <class T> struct PerDevice {
  T cpu{};
  T gpu{};

  T& operator[](Device device) { return device == Device::cpu ? cpu : gpu; }
  const T& operator[](Device device) const { return device == Device::cpu ? cpu : gpu; }
  bool operator==(const PerDevice&) const = default;
};

/// A buffer on either device. The host cannot dereference a GPU buffer.
using Memory = std::shared_ptr<std::byte>;

}  // namespace tilewise
