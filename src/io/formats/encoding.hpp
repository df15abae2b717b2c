#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <optional>
#include "base/file.hpp"
#include "io/volume.hpp"

namespace tilewise {

/// How a file encodes one number. `kind` is NumPy's: 'f', 'i', 'u' or 'b'.
struct Encoding {
  char kind = 'f';
  int size = 4;
  bool is_big_endian = std::endian::native == std::endian::big;

  bool is_native() const { return is_big_endian == Encoding().is_big_endian; }
  /// As in "<f4".
  std::string spelling() const {
    return fmt::format("{}{}{}", is_big_endian ? '>' : '<', kind, size);
  }
  bool operator==(const Encoding&) const = default;
};

constexpr Encoding encoding_of(DType dtype) { return {'f', static_cast<int>(size_of(dtype))}; }

/// Parses a NumPy type string, and throws unless the type is real. `name` is for error messages.
Encoding parse_encoding(std::string_view spelling, const std::string& name);

/// Loads an unaligned number, reversing its bytes if `swaps`.
template <class T> T load_number(const void* source, bool swaps) {
  std::array<std::byte, sizeof(T)> bytes;
  std::memcpy(bytes.data(), source, sizeof(T));
  if (swaps) std::ranges::reverse(bytes);
  return std::bit_cast<T>(bytes);
}

/// Converts contiguous entries.
void decode(Encoding encoding, const std::byte* source, Entries target);
/// Converts a strided block. `strides` are in entries, not bytes.
void decode(Encoding encoding, const std::byte* source, const Strides& strides, const Shape& shape,
            const Landing& landing);
/// Each value must fit the encoding.
std::string encode(Encoding encoding, std::span<const double> values);

/// The bytes hold all entries, in row-major order.
Volume volume_in_memory(std::string name, Shape shape, Encoding encoding, Bytes bytes);

}  // namespace tilewise
