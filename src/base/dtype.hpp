#pragma once

#include <cstdint>
#include <string_view>

#include "base/error.hpp"

namespace tilewise {

/// Graphs have the first two. The narrow ones, `f16` and `bf16`, only store floats.
enum class DType : std::uint8_t { f32, f64, f16, bf16 };

constexpr bool is_narrow(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }
/// The type of arithmetic on such entries.
constexpr DType widened(DType dtype) { return is_narrow(dtype) ? DType::f32 : dtype; }

constexpr std::int64_t size_of(DType dtype) {
  if (is_narrow(dtype)) return 2;
  return dtype == DType::f32 ? 4 : 8;
}

constexpr std::string_view name_of(DType dtype) {
  if (is_narrow(dtype)) return dtype == DType::f16 ? "fp16" : "bf16";
  return dtype == DType::f32 ? "float" : "double";
}

/// Calls `body.operator()<T>()` with the C++ type of `dtype`, which is not narrow.
template <class Body> decltype(auto) with_type(DType dtype, Body&& body) {
  if (dtype == DType::f32) return body.template operator()<float>();
  ensure(dtype == DType::f64, "there is no arithmetic in a narrow type");
  return body.template operator()<double>();
}

}  // namespace tilewise
