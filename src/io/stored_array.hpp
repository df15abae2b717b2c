#pragma once

#include <string>
#include <variant>

#include "base/file.hpp"
#include "base/shape.hpp"
#include "geometry/box.hpp"

namespace tilewise {

/// Somewhere to put entries, in either type.
using Entries = std::variant<std::span<float>, std::span<double>>;

/// How a file encodes one number. `kind` is NumPy's: 'f', 'i', 'u' or 'b'.
struct Encoding {
  char kind = 'f';
  int size = 4;
  bool is_big_endian = false;
};

/// An array as a file holds it, read as if it were row-major.
class StoredArray {
 public:
  /// Rejects an encoding that it cannot read, and `bytes` too short for the shape.
  StoredArray(std::string name, Bytes bytes, Shape shape, Encoding encoding, bool is_column_major);

  /// Fills `target` with the entries from `first` on.
  void read(Index first, Entries target) const;
  double at(Index entry) const;

  /// For messages: the file, and the member of an archive.
  const std::string& name() const { return name_; }
  /// The memory that it takes at most, however much of it is read.
  Index held_bytes() const;
  const Shape& shape() const { return shape_; }
  const Encoding& encoding() const { return encoding_; }

 private:
  template <class Stored, class T> void read_as(Index first, std::span<T> target) const;
  Index stored_index(Index entry) const;
  void note_read(Interval run) const;

  std::string name_;
  Bytes bytes_;
  Shape shape_;
  Encoding encoding_;
  /// Empty if the file is row-major.
  Strides strides_;
  /// For a mapped file: the last run that was read, and the bytes that reads have paged in.
  mutable Index last_end_ = 0;
  mutable Index paged_in_ = 0;
};

}  // namespace tilewise
