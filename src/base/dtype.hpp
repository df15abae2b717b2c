#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "base/error.hpp"

namespace tilewise {

/// Arithmetic is in `f32`, `f64` or `i64`. The narrow types, `f16` and `bf16`, only store floats,
/// and are not the type of any value in a graph. The other types are converted before they are
/// used.
enum class DType : std::uint8_t { f32, f64, f16, bf16, i64, i32, i16, i8, u8, boolean };

constexpr bool is_floating(DType dtype) { return dtype < DType::i64; }
constexpr bool is_narrow(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }
/// True for booleans, and for integers of fewer than 64 bits.
constexpr bool is_small_integer(DType dtype) { return dtype > DType::i64; }

/// The compute type for a storage type. Booleans get floats, so that masks fuse with their uses.
constexpr DType widened(DType dtype) {
  if (is_narrow(dtype) || dtype == DType::boolean) return DType::f32;
  return is_floating(dtype) ? dtype : DType::i64;
}

constexpr std::int64_t size_of(DType dtype) {
  return std::array{4, 8, 2, 2, 8, 4, 2, 1, 1, 1}[static_cast<int>(dtype)];
}

constexpr std::string_view name_of(DType dtype) {
  return std::array{"float", "double", "fp16", "bf16",  "int64",
                    "int32", "int16",  "int8", "uint8", "bool"}[static_cast<int>(dtype)];
}

/// Calls `body.operator()<T>()` with the C++ type of `dtype`, which is `f32` or `f64`.
template <class Body> decltype(auto) with_type(DType dtype, Body&& body) {
  if (dtype == DType::f32) return body.template operator()<float>();
  ensure(dtype == DType::f64, "a type is neither float nor double");
  return body.template operator()<double>();
}

/// The same for any type that is not narrow.
template <class Body> decltype(auto) with_any_type(DType dtype, Body&& body) {
  switch (dtype) {
    case DType::i64: return body.template operator()<std::int64_t>();
    case DType::i32: return body.template operator()<std::int32_t>();
    case DType::i16: return body.template operator()<std::int16_t>();
    case DType::i8: return body.template operator()<std::int8_t>();
    case DType::u8: return body.template operator()<std::uint8_t>();
    case DType::boolean: return body.template operator()<bool>();
    default: return with_type(dtype, body);
  }
}

}  // namespace tilewise
