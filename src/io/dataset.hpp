#pragma once

#include <functional>
#include <map>

#include "io/formats/orientation.hpp"
#include "io/formats/stored_array.hpp"

namespace tilewise {

/// One reading of one sample.
struct Draw {
  Index sample;
  /// How many passes over the data came before.
  Index pass = 0;
  /// Random transforms crop in the middle, and do nothing else.
  bool is_plain = false;

  bool operator==(const Draw&) const = default;
};

/// Something that every sample has, such as its image or its label.
struct Field {
  Shape shape;
  /// Fills the target with a sample's entries from `first` on, in row-major order.
  std::function<void(Draw, Index first, Entries target)> read;
  /// The memory that it takes, for all samples.
  Index held_bytes = 0;
  /// For messages: the file.
  std::string name;
};

/// A sample's fields.
using Sample = std::map<std::string, Volume>;

/// What the channels of an image reader's samples are, until a layout transform.
enum class Pixels : std::uint8_t { none, rgb, bgr };

/// Samples come from the fields' `read`, which is quick, or else from `open`, which is slow enough
/// to be called ahead of time. Any thread may call either.
struct Dataset {
  Index size = 0;
  std::map<std::string, Field> fields;
  std::function<Sample(Draw)> open;
  /// 0 if its labels have no known number.
  Index classes = 0;
  Pixels pixels = Pixels::none;
  /// Before transforms, a sample is the same in every pass. One from code may differ at each
  /// opening, and on each rank.
  bool is_stable = true;
  /// Opening reads just headers, so every sample is checked before training.
  bool opens_quickly = false;
  /// Besides what the fields hold.
  Index held_bytes = 0;
  /// Rank 0 opens each sample, and sends the others their boxes.
  bool is_scattered = false;
  /// Opens a sample as it is before the guard against NaN and the transforms.
  std::function<Sample(Draw)> open_stored;
  /// Tells it from others whose samples cannot be compared. It may be empty.
  std::string identity;
  /// What its scans' axes are turned to, as in "RAS". It is empty if they have no affines.
  std::string orientation;
  /// What a table's header calls its columns. It may be empty.
  std::vector<std::string> column_names;
  /// How a sample's axes were turned. Null if no sample's are.
  std::function<Reorientation(Index sample)> reorientation;
};

/// Gives a data set an `open`, if it has none.
void make_openable(Dataset& dataset);

/// Opens a sample, and rejects one whose shapes are not the fields'.
Sample open_sample(const Dataset& dataset, Draw draw);

/// A NaN becomes the `replacement`, or else is rejected.
void guard_against_nan(Dataset& dataset, std::optional<double> replacement);

/// Each index of the array's first axis is a sample, whose entries from `skip` on are the field.
Field array_field(StoredArray array, Shape shape, Index skip = 0);

/// A vector of `classes` entries, with 1 at the sample's label.
Field one_hot_field(Index classes, std::function<Index(Draw)> label);

/// The same for one sample.
Volume one_hot_volume(std::string name, Index classes, Index label);

/// Rejects all but whole numbers from 0, and below `classes` unless that is 0.
Index checked_label(double label, Index classes, Index sample, const std::string& name);

/// Checks each sample's label. With 0 `classes`, they must use each of 0 to their greatest.
Field label_field(const std::vector<double>& labels, Index classes, const std::string& name);

Field scaled(Field field, double factor);

}  // namespace tilewise
