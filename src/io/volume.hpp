#pragma once

#include <functional>
#include <span>
#include <string>
#include <variant>
#include "geometry/layout.hpp"

namespace tilewise {

/// A destination buffer of floats or doubles.
using Entries = std::variant<std::span<float>, std::span<double>>;

/// A strided destination for the entries of a box. Strides may be in any order and negative, so
/// transposing, flipping and padding a volume need no copy.
struct Landing {
  std::variant<float*, double*> corner;
  Strides strides;

  /// A contiguous row-major destination.
  static Landing dense(Entries target, const Shape& shape);
  /// The destination of `part`, given that this is the destination of `box`.
  Landing of(const Box& part, const Box& box) const;
  /// The axis with the smallest absolute stride, preferring axes longer than 1.
  int inner_axis(const Shape& shape) const;

  /// Calls `visit(position, first entry)` for each line along an axis.
  template <class Visit> void for_each_line(Shape shape, int axis, const Visit& visit) const {
    shape[axis] = std::min<Index>(shape[axis], 1);
    std::visit(
        [&](auto* first) {
          for_each_position(shape,
                            [&](const Position& at) { visit(at, first + dot(at, strides)); });
        },
        corner);
  }

  /// Replaces each entry x with `rule(x)`.
  template <class Rule> void change(const Shape& shape, const Rule& rule) const {
    const int axis = inner_axis(shape);
    const Index count = shape[axis];
    const Index step = strides[axis];
    for_each_line(shape, axis, [&]<class T>(const Position&, T* line) {
      for (Index i = 0; i < count; ++i) line[i * step] = static_cast<T>(rule(line[i * step]));
    });
  }

  void fill(const Shape& shape, double value) const {
    change(shape, [value](double) { return value; });
  }
};

/// A lazily read array with one or more axes, of which any box can be read. A file's volume is
/// thread-safe; a transform's volume is not.
struct Volume {
  /// The file and the array in it, for error messages.
  std::string name;
  Shape shape;
  /// The box must not be empty.
  std::function<void(const Box&, const Landing&)> read;
  /// The axis order that is fastest to traverse.
  AxisOrder order = row_major_order(count_of(shape));
  /// The region that excludes any padding added by transforms.
  Box unpadded = whole_box(shape);

  template <class T> std::vector<T> values(const Box& box) const {
    std::vector<T> all(volume(box));
    read(box, Landing::dense(std::span(all), shape_of(box)));
    return all;
  }
};

/// As in "'image' in 'scan.h5'", or just the path if the key is empty.
std::string name_in_file(const std::string& key, const std::string& path);

/// Throws if a header's shape has no entries, more than 2^40 entries or more than 8 axes.
void require_sane_shape(const Shape& shape, const std::string& name);

/// Each entry x becomes `rule(x)`.
template <class Rule> Volume changed(Volume source, const Rule& rule) {
  source.read = [read = std::move(source.read), rule](const Box& box, const Landing& landing) {
    read(box, landing);
    landing.change(shape_of(box), rule);
  };
  return source;
}

inline constexpr int new_axis = -1;

/// Axis i is the source's `axes[i]`, or a `new_axis` of extent 1. Omitted axes must have extent 1.
Volume rearranged(Volume source, const Axes& axes);
/// Reverses the order of the axes.
Volume reversed(Volume source);
Volume flipped(Volume source, int axis);
/// Crops or pads `source` to `frame`. Entries outside the source are `fill`.
Volume framed(Volume source, const Box& frame, double fill);
/// Selects `index` along axis 0, and drops that axis unless it is the only one.
Volume item_of(Volume source, Index index);
Volume volume_of(std::string name, Shape shape, std::vector<double> values);

/// Reads a box of `source`, reshaped to `view`, into dense row-major memory.
void read_reshaped(const Volume& source, const Shape& view, const Box& box, Entries target);

}  // namespace tilewise
