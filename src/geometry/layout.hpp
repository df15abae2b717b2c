#pragma once

#include <optional>

#include "base/dtype.hpp"
#include "geometry/box.hpp"

namespace tilewise {

/// A tensor's axes from the outermost in memory to the innermost.
using AxisOrder = Axes;

AxisOrder row_major_order(int rank);
/// Samples, space, channels.
AxisOrder channels_last_order(int rank);
/// `order` without the axes of extent 1, which do not affect the layout.
AxisOrder significant(AxisOrder order, const Shape& shape);

/// The strided memory layout of a box. Offsets are relative to its first entry.
struct Layout {
  DType dtype = DType::f32;
  Box box;
  Strides strides;

  static Layout dense(DType dtype, const Box& box, const AxisOrder& order);

  Shape shape() const { return shape_of(box); }
  int rank() const { return count_of(box); }
  /// The size of the entries themselves, without gaps.
  Index bytes() const { return volume(box) * size_of(dtype); }
  /// The offset, in entries, of the corner of a box inside this one.
  Index offset_of(const Box& inner) const;
  /// The axes by decreasing stride, those of extent 1 first.
  AxisOrder order() const;
  bool is_dense(const AxisOrder& wanted) const;

  bool operator==(const Layout&) const = default;
};

/// Axes of two shapes that hold the same entries after a reshape.
struct ReshapeGroup {
  Axes from;
  Axes to;
};

/// The smallest such groups. Axes of extent 1 belong to none, unless both shapes begin with one.
std::vector<ReshapeGroup> reshape_groups(const Shape& from, const Shape& to);

/// The axis order of a reshaped view of a tensor stored in `order`, or nullopt if it needs a copy.
std::optional<AxisOrder> reshaped_order(const Shape& from, const AxisOrder& order, const Shape& to);

}  // namespace tilewise
