#include "lbann/layers/registry.hpp"
#include "ops/concat.hpp"
#include "ops/slice.hpp"
#include "ops/tessellate.hpp"
#include "ops/transpose.hpp"

namespace tilewise {
namespace {

using proto::Layer;

Value reshape_layer(LayerScope& layer, const Layer::Reshape& config) {
  const Value x = layer.input();
  // The first extent that is not positive is inferred, and any others become 1.
  Shape dims(config.dims().begin(), config.dims().end());
  const auto open = std::ranges::find_if(dims, [](Index extent) { return extent <= 0; });
  for (Index& extent : dims) extent = std::max<Index>(extent, 1);
  if (open != dims.end() && is_within_limits(dims))
    *open = ceil_div(x.sample_size(), entries(dims));
  const Shape shape = layer.output_shape(dims, "dims");
  if (entries(shape) != x.sample_size()) {
    reject("{} has {} entries, but the shape {} has {}. Correct 'dims'; one extent may be -1.",
           layer.show_input(), x.sample_size(), format_shape(shape), entries(shape));
  }
  return reshape_samples(x, shape);
}

Value permute(LayerScope& layer, const Layer::TensorPermute& config) {
  const Value x = layer.input();
  Axes axes(config.axes().begin(), config.axes().end());
  // A short list acts on the last axes.
  const int fixed = x.rank() - count_of(axes);
  if (fixed < 1) {
    reject("'axes' has {} entries, but {} has rank {}. List each axis once.", axes.size(),
           layer.show_input(), x.rank() - 1);
  }
  for (const auto axis : config.axes()) {
    if (axis >= axes.size() || std::ranges::count(config.axes(), axis) > 1) {
      reject("axis {} in [{}] is {}. List each of 0 to {} once.", axis,
             fmt::join(config.axes(), ", "), axis >= axes.size() ? "out of range" : "repeated",
             axes.size() - 1);
    }
  }
  if (fixed > 1 && !axes.empty()) {
    layer.notices().add("a permute lists {} of the axes of {}, so it acts on the last ones",
                        axes.size(), layer.show_input());
  }
  for (int& axis : axes) axis += fixed;
  return transpose(x, joined(axis_range(0, fixed), axes));
}

Value tessellate_layer(LayerScope& layer, const Layer::Tessellate& config) {
  const Value x = layer.input();
  const Shape shape = layer.output_shape(config.dims(), "dims");
  const int missing = count_of(shape) - (x.rank() - 1);
  if (missing < 0) {
    reject("the output shape {} differs in rank from {}. Reshape the input to rank {} first.",
           format_shape(shape), layer.show_input(), shape.size());
  }
  return tessellate(reshape_samples(x, joined(Shape(missing, 1), x.sample_shape())),
                    layer.batch_of(shape).shape);
}

Value concatenation(LayerScope& layer, const Layer::Concatenation& config) {
  const Values& parts = layer.some_inputs();
  const int axis = layer.axis(config.axis(), "axis");
  for (int i = 1; i < count_of(parts); ++i) {
    Shape shape = parts[i].shape();
    if (axis < parts[i].rank()) shape[axis] = parts[0].extent(axis);
    if (shape != parts[0].shape()) {
      reject("{} and {} cannot be joined along axis {}. Make their other extents equal.",
             layer.show_input(0), layer.show_input(i), config.axis());
    }
  }
  return concat(parts, axis);
}

Values slice_layer(LayerScope& layer, const Layer::Slice& config) {
  refuse_fields(config, {"get_slice_points_from_reader"});
  const Value x = layer.input();
  const int axis = layer.axis(config.axis(), "axis");
  const auto& points = config.slice_points();
  if (points.size() <= layer.children) {
    reject("it has {} slice_points for {} children. Give one more point than children.",
           points.size(), layer.children);
  }
  Values pieces;
  for (int child = 0; child < layer.children; ++child) {
    const Interval range{points[child], points[child + 1]};
    if (range.begin < 0 || range.empty() || range.end > x.extent(axis)) {
      reject("the slice_points [{}] do not fit axis {} of {}. Make them ascend within 0 to {}.",
             fmt::join(points, ", "), config.axis(), layer.show_input(), x.extent(axis));
    }
    pieces.push_back(slice(x, axis, range));
  }
  return pieces;
}

}  // namespace

LayerKinds shape_layers() {
  return {
      {reshape_layer, "the same entries in another shape", Numbers::linear},
      {permute, "reorders the axes", Numbers::linear},
      {tessellate_layer, "repeats the input until it fills a shape", Numbers::linear},
      {concatenation, "joins its inputs along an axis", Numbers::linear},
      {slice_layer, "cuts an axis into a piece for each child", Numbers::linear},
  };
}

}  // namespace tilewise
