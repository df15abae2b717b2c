#pragma once

#include <cstdint>
#include <string_view>

namespace tilewise {

enum class DType : std::uint8_t { f32, f64 };

constexpr std::int64_t size_of(DType dtype) { return dtype == DType::f32 ? 4 : 8; }

constexpr std::string_view name_of(DType dtype) { return dtype == DType::f32 ? "float" : "double"; }

/// Calls `body.operator()<T>()` with the C++ type of `dtype`.
template <class Body> decltype(auto) with_type(DType dtype, Body&& body) {
  if (dtype == DType::f32) return body.template operator()<float>();
  return body.template operator()<double>();
}

}  // namespace tilewise
