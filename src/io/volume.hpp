#pragma once

#include <functional>
#include <span>
#include <string>
#include <variant>
#include "geometry/layout.hpp"

namespace tilewise {

/// Somewhere to put entries, in either type.
using Entries = std::variant<std::span<float>, std::span<double>>;

/// Where the entries of a box go. Strides may be in any order and negative, so that turning,
/// flipping and padding a volume copy nothing.
struct Landing {
  std::variant<float*, double*> corner;
  Strides strides;

  /// In row-major order.
  static Landing dense(Entries target, const Shape& shape);
  /// For a part of the box that lands here.
  Landing of(const Box& part, const Box& box) const;
  /// The axis along which entries lie closest.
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

/// An array with one or more axes, of which any box can be read. Threads may share a file's, but
/// not a transform's.
struct Volume {
  /// For messages: the file, and the array in it.
  std::string name;
  Shape shape;
  /// The box is not empty.
  std::function<void(const Box&, const Landing&)> read;
  /// The order in which it is quickest to go through.
  AxisOrder order = row_major_order(count_of(shape));
  /// What lies outside this is padding that a transform has added.
  Box unpadded = whole_box(shape);

  template <class T> std::vector<T> values(const Box& box) const {
    std::vector<T> all(volume(box));
    read(box, Landing::dense(std::span(all), shape_of(box)));
    return all;
  }
};

/// As in "'image' in 'scan.h5'", or just the path if the key is empty.
std::string name_in_file(const std::string& key, const std::string& path);

/// Rejects what a header claims if it is empty, or has more than 2^40 entries or 8 axes.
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

/// Axis i is the source's `axes[i]`, or a `new_axis` of extent 1. Those left out have extent 1.
Volume rearranged(Volume source, const Axes& axes);
/// With its axes in the opposite order.
Volume reversed(Volume source);
Volume flipped(Volume source, int axis);
/// What lies in a frame, which may reach outside the source and has `fill` there.
Volume framed(Volume source, const Box& frame, double fill);
/// Index `index` of the first axis, which it lacks unless that is the only one.
Volume item_of(Volume source, Index index);
Volume volume_of(std::string name, Shape shape, std::vector<double> values);

/// Reads a box of the volume as if that had the shape `view`, into dense row-major memory.
void read_reshaped(const Volume& source, const Shape& view, const Box& box, Entries target);

}  // namespace tilewise
