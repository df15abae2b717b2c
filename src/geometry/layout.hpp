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
/// `order` without the axes of extent 1, whose place makes no difference.
AxisOrder significant(AxisOrder order, const Shape& shape);

/// How the entries of a box lie in memory, counted from its first.
struct Layout {
  DType dtype = DType::f32;
  Box box;
  Strides strides;

  static Layout dense(DType dtype, const Box& box, const AxisOrder& order);

  Shape shape() const { return shape_of(box); }
  int rank() const { return count_of(box); }
  /// The size of the entries themselves, without gaps.
  Index bytes() const { return volume(box) * size_of(dtype); }
  /// The distance in entries to the corner of a box inside this one.
  Index offset_of(const Box& inner) const;
  /// The axes by falling stride, those of extent 1 first.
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

/// The order of a reshaped view of a tensor that lies in `order`, if such a view exists.
std::optional<AxisOrder> reshaped_order(const Shape& from, const AxisOrder& order, const Shape& to);

}  // namespace tilewise
