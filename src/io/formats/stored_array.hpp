#pragma once

#include "io/formats/encoding.hpp"

namespace tilewise {

/// An array in its stored encoding and order, indexed as if it were row-major.
class StoredArray {
 public:
  /// Throws if `bytes` is too short for the shape.
  StoredArray(std::string name, Bytes bytes, Shape shape, Encoding encoding, bool is_column_major);

  /// Fills `target` with the entries from `first` on.
  void read(Index first, Entries target) const;
  double at(Index entry) const;
  Volume as_volume() const;

  /// The file and archive member, for error messages.
  const std::string& name() const { return name_; }
  /// An upper bound on the array's resident memory, however much of it is read.
  Index held_bytes() const;
  const Shape& shape() const { return shape_; }
  const Encoding& encoding() const { return encoding_; }

 private:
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
