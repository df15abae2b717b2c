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

/// Rejects a spelling that is not a real number's. `name` is the array's.
Encoding parse_encoding(std::string_view spelling, const std::string& name);

/// One number of a header.
template <class T> T load_number(const void* source, bool swaps) {
  std::array<std::byte, sizeof(T)> bytes;
  std::memcpy(bytes.data(), source, sizeof(T));
  if (swaps) std::ranges::reverse(bytes);
  return std::bit_cast<T>(bytes);
}

/// Converts entries that lie side by side.
void decode(Encoding encoding, const std::byte* source, Entries target);
/// Converts a block. Its strides count entries.
void decode(Encoding encoding, const std::byte* source, const Strides& strides, const Shape& shape,
            const Landing& landing);
/// Each value must fit the encoding.
std::string encode(Encoding encoding, std::span<const double> values);

/// The bytes hold all entries, in row-major order.
Volume volume_in_memory(std::string name, Shape shape, Encoding encoding, Bytes bytes);

}  // namespace tilewise
