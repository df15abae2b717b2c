#pragma once

#include <functional>
#include <map>

#include "io/formats/orientation.hpp"
#include "io/formats/stored_array.hpp"

namespace tilewise {

/// One access to one sample.
struct Draw {
  Index sample;
  /// How many passes over the data came before.
  Index pass = 0;
  /// Disables augmentation: random crops are centred, and other random transforms do nothing.
  bool is_plain = false;

  bool operator==(const Draw&) const = default;
};

/// One component of every sample, such as its image or its label.
struct Field {
  Shape shape;
  /// Fills the target with a sample's entries from `first` on, in row-major order.
  std::function<void(Draw, Index first, Entries target)> read;
  /// Memory use for all samples.
  Index held_bytes = 0;
  /// The file name, for error messages.
  std::string name;
};

/// A sample's fields.
using Sample = std::map<std::string, Volume>;

/// The channel order of an image reader's samples, before a layout transform.
enum class Pixels : std::uint8_t { none, rgb, bgr };

/// Samples come either from each field's `read`, which is fast, or from `open`, which is slow
/// enough to prefetch. Both are thread-safe.
struct Dataset {
  Index size = 0;
  std::map<std::string, Field> fields;
  std::function<Sample(Draw)> open;
  /// The number of classes, or 0 if unknown.
  Index classes = 0;
  Pixels pixels = Pixels::none;
  /// True if a sample, before transforms, is the same in every pass. A sample produced by user code
  /// may differ between calls and between ranks.
  bool is_stable = true;
  /// Opening reads just headers, so every sample is checked before training.
  bool opens_quickly = false;
  /// Memory use in addition to the fields' `held_bytes`.
  Index held_bytes = 0;
  /// Rank 0 opens each sample and sends the other ranks their shards.
  bool is_scattered = false;
  /// Opens a sample without the NaN check and the transforms.
  std::function<Sample(Draw)> open_stored;
  /// Distinguishes data sets whose samples cannot be compared. May be empty.
  std::string identity;
  /// The orientation that scans are converted to, such as "RAS". Empty if they have no affines.
  std::string orientation;
  /// The column names in a table's header. May be empty.
  std::vector<std::string> column_names;
  /// Returns the reorientation applied to a sample. Null if the reader applies none.
  std::function<Reorientation(Index sample)> reorientation;
};

/// Builds `open` from the fields' `read` functions, unless the data set has one.
void make_openable(Dataset& dataset);

/// Opens a sample. Throws if its shapes differ from the fields' shapes.
Sample open_sample(const Dataset& dataset, Draw draw);

/// Makes reads replace NaN with `replacement`, or throw if there is no replacement.
void guard_against_nan(Dataset& dataset, std::optional<double> replacement);

/// A field of `array`, whose axis 0 indexes samples. Skips each sample's first `skip` entries.
Field array_field(StoredArray array, Shape shape, Index skip = 0);

/// A vector of `classes` entries, with 1 at the sample's label.
Field one_hot_field(Index classes, std::function<Index(Draw)> label);

/// The one-hot vector of a single label.
Volume one_hot_volume(std::string name, Index classes, Index label);

/// Throws unless `label` is an integer in [0, `classes`). If `classes` is 0, the bound is unknown.
Index checked_label(double label, Index classes, Index sample, const std::string& name);

/// A one-hot field of validated labels. If `classes` is 0, it is inferred, and the labels must
/// cover 0 to their maximum without gaps.
Field label_field(const std::vector<double>& labels, Index classes, const std::string& name);

Field scaled(Field field, double factor);

}  // namespace tilewise
