#include "io/stored_array.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <mutex>

#include <hwy/base.h>

#include "base/error.hpp"

namespace tilewise {
namespace {

/// A mapped file gives its pages back whenever reads may have paged in this many bytes.
constexpr Index max_paged_in = Index{16} << 20;
/// Linux may page in this much around a fault.
constexpr Index fault_bytes = Index{2} << 20;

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

template <class Stored, class T> T decode(const std::byte* source, bool swaps) {
  std::array<std::byte, sizeof(Stored)> bytes;
  std::memcpy(bytes.data(), source, sizeof(Stored));
  if (swaps) std::ranges::reverse(bytes);
  return hwy::ConvertScalarTo<T>(std::bit_cast<Stored>(bytes));
}

}  // namespace

StoredArray::StoredArray(std::string name, Bytes bytes, Shape shape, Encoding encoding,
                         bool is_column_major)
    : name_(std::move(name)),
      bytes_(std::move(bytes)),
      shape_(std::move(shape)),
      encoding_(encoding) {
  if (!with_stored_type(encoding, []<class>() {})) {
    reject("{} holds entries of type '{}{}'. Save it as floats, integers or booleans.", name_,
           encoding.kind, encoding.size);
  }
  if (!is_within_limits(shape_)) {
    reject("{} claims the shape {}, past the limit of 2^48 entries. Write it again.", name_,
           format_shape(shape_));
  }
  if (const Index needed = entries(shape_) * encoding.size; std::ssize(bytes_.data) < needed) {
    reject(
        "{} is truncated: the shape {} needs {} bytes of data, but there are {}. Copy or write it "
        "again.",
        name_, format_shape(shape_), needed, bytes_.data.size());
  }
  if (is_column_major) {
    strides_ = row_major_strides({shape_.rbegin(), shape_.rend()});
    std::ranges::reverse(strides_);
  }
}

Index StoredArray::stored_index(Index entry) const {
  if (strides_.empty()) return entry;
  Index index = 0;
  for (int axis = count_of(shape_) - 1; axis >= 0; entry /= shape_[axis--]) {
    index += entry % shape_[axis] * strides_[axis];
  }
  return index;
}

template <class Stored, class T> void StoredArray::read_as(Index first, std::span<T> target) const {
  constexpr Index size = sizeof(Stored);
  const std::byte* data = bytes_.data.data();
  const bool swaps = encoding_.is_big_endian != (std::endian::native == std::endian::big);
  if (swaps || !strides_.empty()) {
    for (T& entry : target) entry = decode<Stored, T>(data + stored_index(first++) * size, swaps);
  } else if (std::is_same_v<Stored, T>) {
    std::memcpy(target.data(), data + first * size, target.size_bytes());
  } else {
    for (T& entry : target) entry = decode<Stored, T>(data + first++ * size, false);
  }
}

void StoredArray::read(Index first, Entries target) const {
  std::visit(
      [&](auto span) {
        ensure(first + std::ssize(span) <= entries(shape_), "a read passes the end of an array");
        const Index chunk = fault_bytes / encoding_.size;
        for (Index done = 0; done < std::ssize(span); done += chunk) {
          const auto part = span.subspan(done, std::min(chunk, std::ssize(span) - done));
          note_read({first + done, first + done + std::ssize(part)});
          with_stored_type(encoding_, [&]<class Stored>() { read_as<Stored>(first + done, part); });
        }
      },
      target);
}

void StoredArray::note_read(Interval run) const {
  if (held_bytes() == std::ssize(bytes_.data)) return;
  static std::mutex counting;
  const std::scoped_lock lock(counting);
  const Index gap = std::abs(run.begin - std::exchange(last_end_, run.end));
  const Index bytes = run.size() * encoding_.size + std::min(gap * encoding_.size, fault_bytes);
  paged_in_ += bytes;
  if (paged_in_ <= max_paged_in) return;
  release_pages(bytes_);
  paged_in_ = bytes;
}

Index StoredArray::held_bytes() const {
  // One sample of a column-major file lies on all its pages.
  const Index size = std::ssize(bytes_.data);
  return bytes_.is_mapped && strides_.empty() ? std::min(size, max_paged_in + 2 * fault_bytes)
                                              : size;
}

double StoredArray::at(Index entry) const {
  double value = 0;
  read(entry, std::span(&value, 1));
  return value;
}

}  // namespace tilewise
