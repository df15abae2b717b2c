#pragma once

#include <functional>
#include <map>

#include "io/stored_array.hpp"

namespace tilewise {

/// One reading of one sample.
struct Draw {
  Index sample;
  /// How many passes over the data came before.
  Index pass;
};

/// Something that every sample has, such as its image or its label.
struct Field {
  Shape shape;
  /// Fills the target with a sample's entries from `first` on, in row-major order.
  std::function<void(Draw, Index first, Entries target)> read;
  /// The memory that it takes, for all samples.
  Index held_bytes = 0;
};

struct Dataset {
  Index size = 0;
  std::map<std::string, Field> fields;
};

/// Each index of the array's first axis is a sample, whose entries from `skip` on are the field.
Field array_field(StoredArray array, Shape shape, Index skip = 0);

/// A vector of `classes` entries, with 1 at the sample's label.
Field one_hot_field(Index classes, std::function<Index(Draw)> label);

Field scaled(Field field, double factor);

}  // namespace tilewise
