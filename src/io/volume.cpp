#include "io/volume.hpp"

#include <memory>
#include "base/error.hpp"
#include "io/formats/encoding.hpp"

namespace tilewise {

namespace {

constexpr Index max_volume_entries = Index{1} << 40;
constexpr int max_axes = 8;

Position position_of(Index entry, const Shape& shape) {
  Position position(shape.size());
  for (int axis = count_of(shape) - 1; axis >= 0; entry /= shape[axis--])
    position[axis] = entry % shape[axis];
  return position;
}

/// The smallest box in which a row-major range of entries is still contiguous.
Box box_around(Interval run, const Shape& shape) {
  const Position first = position_of(run.begin, shape);
  const Position last = position_of(run.end - 1, shape);
  Box box = whole_box(shape);
  for (int axis = 0; axis < count_of(shape); ++axis) {
    box[axis] = {first[axis], last[axis] + 1};
    if (first[axis] != last[axis]) break;
  }
  return box;
}

}  // namespace

Landing Landing::dense(Entries target, const Shape& shape) {
  return std::visit([&](auto span) { return Landing{span.data(), row_major_strides(shape)}; },
                    target);
}

Landing Landing::of(const Box& part, const Box& box) const {
  const Index offset = dot(corner_of(within(part, box)), strides);
  return std::visit([&](auto* first) { return Landing{first + offset, strides}; }, corner);
}

int Landing::inner_axis(const Shape& shape) const {
  return std::ranges::min(axis_range(0, count_of(shape)), {}, [&](int axis) {
    return std::pair(shape[axis] == 1, std::abs(strides[axis]));
  });
}

std::string name_in_file(const std::string& key, const std::string& path) {
  return key.empty() ? fmt::format("'{}'", path) : fmt::format("'{}' in '{}'", key, path);
}

void require_sane_shape(const Shape& shape, const std::string& name) {
  if (count_of(shape) > max_axes)
    reject("{} claims {} axes, past the limit of {}.", name, shape.size(), max_axes);
  if (!is_within_limits(shape) || entries(shape) > max_volume_entries) {
    reject("{} claims the shape {}, past the limit of 2^40 entries. Write it again.", name,
           format_shape(shape));
  }
  if (entries(shape) == 0)
    reject("{} has the shape {}, and so no entries.", name, format_shape(shape));
}

Volume rearranged(Volume source, const Axes& axes) {
  Shape shape;
  for (const int axis : axes) shape.push_back(axis == new_axis ? 1 : source.shape[axis]);
  AxisOrder order = row_major_order(count_of(axes));
  std::ranges::stable_sort(order, {}, [&](int axis) {
    return std::ranges::find(source.order, axes[axis]) - source.order.begin();
  });
  const auto read = [axes, rank = source.shape.size(), read = std::move(source.read)](
                        const Box& box, const Landing& landing) {
    Box own(rank, {0, 1});
    Landing turned{landing.corner, Strides(rank, 0)};
    for (int i = 0; i < count_of(axes); ++i) {
      if (axes[i] == new_axis) continue;
      own[axes[i]] = box[i];
      turned.strides[axes[i]] = landing.strides[i];
    }
    read(own, turned);
  };
  return {std::move(source.name), shape, read, order};
}

Volume reversed(Volume source) {
  const Axes axes = axis_range(0, count_of(source.shape));
  return rearranged(std::move(source), {axes.rbegin(), axes.rend()});
}

Volume flipped(Volume source, int axis) {
  source.read = [axis, extent = source.shape[axis], read = std::move(source.read)](
                    const Box& box, const Landing& landing) {
    Box other = box;
    other[axis].begin = box[axis].end - 1;
    Landing backwards = landing.of(other, box);
    backwards.strides[axis] *= -1;
    other[axis] = {extent - box[axis].end, extent - box[axis].begin};
    read(other, backwards);
  };
  const Interval side = source.unpadded[axis];
  source.unpadded[axis] = {source.shape[axis] - side.end, source.shape[axis] - side.begin};
  return source;
}

Volume framed(Volume source, const Box& frame, double fill) {
  source.read = [fill, known = within(whole_box(source.shape), frame),
                 read = std::move(source.read)](const Box& box, const Landing& landing) {
    const Box part = intersect(box, known);
    if (part != box) landing.fill(shape_of(box), fill);
    if (volume(part) > 0) read(within(part, known), landing.of(part, box));
  };
  source.shape = shape_of(frame);
  source.unpadded = within(intersect(source.unpadded, frame), frame);
  return source;
}

Volume item_of(Volume source, Index index) {
  Box frame = whole_box(source.shape);
  frame[0] = {index, index + 1};
  return rearranged(framed(std::move(source), frame, 0),
                    axis_range(frame.size() > 1 ? 1 : 0, count_of(frame)));
}

Volume volume_of(std::string name, Shape shape, std::vector<double> values) {
  const auto owner = std::make_shared<const std::vector<double>>(std::move(values));
  return volume_in_memory(std::move(name), std::move(shape), encoding_of(DType::f64),
                          {owner, std::as_bytes(std::span(*owner))});
}

void read_reshaped(const Volume& source, const Shape& view, const Box& box, Entries target) {
  Box around = view == source.shape ? box : Box();
  if (around.empty()) {
    for_each_run(view, box, [&](Interval run) {
      const Box own = box_around(run, source.shape);
      around = around.empty() ? own : hull(around, own);
    });
  }
  if (volume(around) == volume(box)) {
    source.read(around, Landing::dense(target, shape_of(around)));
    return;
  }
  const Strides strides = row_major_strides(shape_of(around));
  const Index corner = dot(corner_of(around), strides);
  std::visit(
      [&]<class T>(std::span<T> span) {
        const std::vector<T> values = source.values<T>(around);
        T* next = span.data();
        for_each_run(view, box, [&](Interval run) {
          next = std::copy_n(&values[dot(position_of(run.begin, source.shape), strides) - corner],
                             run.size(), next);
        });
      },
      target);
}

}  // namespace tilewise
