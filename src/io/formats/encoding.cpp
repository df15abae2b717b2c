#include "io/formats/encoding.hpp"

#include <hwy/base.h>

namespace tilewise {

namespace {

/// Calls `body.operator()<Stored>()` with the C++ type of an encoding, if it has one.
template <class Body> bool with_stored_type(Encoding encoding, Body body) {
  const auto attempt = [&]<class... Stored>(char kind) {
    return encoding.kind == kind &&
           ((encoding.size == sizeof(Stored) && (body.template operator()<Stored>(), true)) || ...);
  };
  return attempt.template operator()<float, double, hwy::float16_t>('f') ||
         attempt.template operator()<std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t>(
             'u') ||
         attempt.template operator()<std::int8_t, std::int16_t, std::int32_t, std::int64_t>('i') ||
         attempt.template operator()<std::uint8_t>('b');
}

template <class T>
void decode_line(Encoding encoding, const std::byte* source, Index step, Index count, T* target,
                 Index target_step) {
  with_stored_type(encoding, [&]<class Stored>() {
    constexpr Index size = sizeof(Stored);
    const bool swaps = !encoding.is_native();
    if (swaps || step != 1 || target_step != 1) {
      for (Index i = 0; i < count; ++i)
        target[i * target_step] =
            hwy::ConvertScalarTo<T>(load_number<Stored>(source + i * step * size, swaps));
    } else if (std::is_same_v<Stored, T>) {
      std::memcpy(target, source, count * size);
    } else {
      for (Index i = 0; i < count; ++i)
        target[i] = hwy::ConvertScalarTo<T>(load_number<Stored>(source + i * size, false));
    }
  });
}

}  // namespace

Encoding parse_encoding(std::string_view spelling, const std::string& name) {
  Encoding encoding;
  if (spelling.starts_with('<') || spelling.starts_with('>'))
    encoding.is_big_endian = spelling[0] == '>';
  if (spelling.find_first_of("<>|=") == 0) spelling.remove_prefix(1);
  if (spelling.size() == 2) encoding = {spelling[0], spelling[1] - '0', encoding.is_big_endian};
  if (spelling.size() != 2 || !with_stored_type(encoding, []<class>() {}))
    reject("{} holds entries of type '{:.40}'. Save it as floats, integers or booleans.", name,
           spelling);
  return encoding;
}

void decode(Encoding encoding, const std::byte* source, Entries target) {
  std::visit([&](auto span) { decode_line(encoding, source, 1, std::ssize(span), span.data(), 1); },
             target);
}

void decode(Encoding encoding, const std::byte* source, const Strides& strides, const Shape& shape,
            const Landing& landing) {
  const int axis = landing.inner_axis(shape);
  landing.for_each_line(shape, axis, [&](const Position& at, auto* line) {
    decode_line(encoding, source + dot(at, strides) * encoding.size, strides[axis], shape[axis],
                line, landing.strides[axis]);
  });
}

std::string encode(Encoding encoding, std::span<const double> values) {
  std::string bytes(values.size() * encoding.size, '\0');
  with_stored_type(encoding, [&]<class Stored>() {
    char* next = bytes.data();
    for (const double value : values) {
      const auto number = hwy::ConvertScalarTo<Stored>(value);
      std::memcpy(next, &number, sizeof number);
      if (!encoding.is_native()) std::reverse(next, next + sizeof number);
      next += sizeof number;
    }
  });
  return bytes;
}

Volume volume_in_memory(std::string name, Shape shape, Encoding encoding, Bytes bytes) {
  const auto read = [encoding, strides = row_major_strides(shape), bytes = std::move(bytes)](
                        const Box& box, const Landing& landing) {
    decode(encoding, &bytes.data[dot(corner_of(box), strides) * encoding.size], strides,
           shape_of(box), landing);
  };
  return {std::move(name), std::move(shape), read};
}

}  // namespace tilewise
