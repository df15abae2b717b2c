#pragma once

#include "io/formats/encoding.hpp"

namespace tilewise {

/// An array as a file holds it, read as if it were row-major.
class StoredArray {
 public:
  /// Rejects `bytes` too short for the shape.
  StoredArray(std::string name, Bytes bytes, Shape shape, Encoding encoding, bool is_column_major);

  /// Fills `target` with the entries from `first` on.
  void read(Index first, Entries target) const;
  double at(Index entry) const;
  Volume as_volume() const;

  /// For messages: the file, and the member of an archive.
  const std::string& name() const { return name_; }
  /// The memory that it takes at most, however much of it is read.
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
