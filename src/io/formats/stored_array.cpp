#include "io/formats/stored_array.hpp"

#include <mutex>

#include "base/error.hpp"

namespace tilewise {
namespace {

/// A mapped file's pages are released whenever reads may have paged in this many bytes.
constexpr Index max_paged_in = Index{16} << 20;
/// Linux may page in this much around a fault.
constexpr Index fault_bytes = Index{2} << 20;

}  // namespace

StoredArray::StoredArray(std::string name, Bytes bytes, Shape shape, Encoding encoding,
                         bool is_column_major)
    : name_(std::move(name)),
      bytes_(std::move(bytes)),
      shape_(std::move(shape)),
      encoding_(encoding) {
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

void StoredArray::read(Index first, Entries target) const {
  std::visit(
      [&](auto span) {
        ensure(first + std::ssize(span) <= entries(shape_), "a read passes the end of an array");
        const Index chunk = fault_bytes / encoding_.size;
        for (Index done = 0; done < std::ssize(span); done += chunk) {
          const auto part = span.subspan(done, std::min(chunk, std::ssize(span) - done));
          note_read({first + done, first + done + std::ssize(part)});
          const Index length = strides_.empty() ? std::ssize(part) : 1;
          for (Index i = 0; i < std::ssize(part); i += length) {
            decode(encoding_, &bytes_.data[stored_index(first + done + i) * encoding_.size],
                   part.subspan(i, length));
          }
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
  // One sample of a column-major file spans all the file's pages.
  const Index size = std::ssize(bytes_.data);
  return bytes_.is_mapped && strides_.empty() ? std::min(size, max_paged_in + 2 * fault_bytes)
                                              : size;
}

Volume StoredArray::as_volume() const {
  require_sane_shape(shape_, name_);
  const Shape shape = shape_.empty() ? Shape{1} : shape_;
  if (strides_.empty()) return volume_in_memory(name_, shape, encoding_, bytes_);
  return reversed(volume_in_memory(name_, {shape.rbegin(), shape.rend()}, encoding_, bytes_));
}

double StoredArray::at(Index entry) const {
  double value = 0;
  read(entry, std::span(&value, 1));
  return value;
}

}  // namespace tilewise
