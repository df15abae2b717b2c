#include <numbers>
#include "lbann/layers/registry.hpp"
#include "ops/composite.hpp"
#include "ops/convert.hpp"
#include "ops/gather.hpp"
#include "ops/resample.hpp"
#include "ops/slice.hpp"

namespace tilewise {
namespace {

using proto::Layer;

/// Source coordinates for each pixel, in a shape that broadcasts over the channels.
struct Point {
  Value row;
  Value column;
};

Value image_of(LayerScope& layer, std::size_t inputs) {
  layer.require_inputs(inputs);
  if (layer.all_inputs[0].rank() != 4)
    reject("it needs channels, rows and columns, but has {}. Put a reshape before it.",
           layer.show_input());
  return layer.all_inputs[0];
}

/// Splits an input into `count` per-sample scalars, as doubles that broadcast over an image.
Values settings_in(LayerScope& layer, int input, Index count, std::string_view meaning) {
  if (layer.all_inputs[input].sample_size() != count)
    reject("{} must be {}.", layer.show_input(input), meaning);
  const Value all = convert(reshape_samples(layer.all_inputs[input], {count, 1, 1}), DType::f64);
  Values each;
  for (Index i = 0; i < count; ++i) each.push_back(slice(all, 1, {i, i + 1}));
  return each;
}

Value coordinate(Value image, int axis) {
  return iota(image.graph(), {DType::f64, image.shape()}, axis);
}
double last_along(Value image, int axis) { return static_cast<double>(image.extent(axis) - 1); }

/// The source coordinates of each pixel of the rotated image.
Point turned(LayerScope& layer, Value image) {
  const Value angle = settings_in(layer, 1, 1, "one angle")[0] * (std::numbers::pi / 180);
  const Value sine = map("Sin", {angle});
  const Value cosine = map("Cos", {angle});
  const auto middle = [&](int axis) { return std::ceil(last_along(image, axis) / 2); };
  const Value down = coordinate(image, 2) - middle(2);
  const Value across = coordinate(image, 3) - middle(3);
  return {down * cosine - across * sine + middle(2), down * sine + across * cosine + middle(3)};
}

/// Bilinear. A point whose four neighbours are not all inside gives 0.
Value sampled(Value image, Point point) {
  const Value top = map("Floor", {point.row});
  const Value left = map("Floor", {point.column});
  const auto is_within = [&](Value first, int axis) {
    return map("GreaterEqual", {first, 0}) * map("Less", {first, last_along(image, axis)});
  };
  const Value is_inside = is_within(top, 2) * is_within(left, 3);
  const Index area = image.extent(2) * image.extent(3);
  const Value planes = reshape_samples(image, {image.extent(1), area});
  const auto neighbour = [&](double down, double across) {
    const Value index =
        where(is_inside, multiply_add(top + down, last_along(image, 3) + 1, left + across), -1);
    return reshape(gather(planes, reshape_samples(index, {1, area}), 2), image.shape());
  };
  const auto blend = [&](Value first, Value second, Value share) {
    return multiply_add(convert(where(is_inside, share, 0), image.dtype()), second - first, first);
  };
  const auto along_row = [&](double down) {
    const Value first = neighbour(down, 0);
    return blend(first, neighbour(down, 1), point.column - left);
  };
  const Value upper = along_row(0);
  return stop_gradient(blend(upper, along_row(1), point.row - top));
}

Value rotation(LayerScope& layer, const Layer::Rotation&) {
  const Value image = image_of(layer, 2);
  return sampled(image, turned(layer, image));
}

Value composite_image_transformation(LayerScope& layer,
                                     const Layer::CompositeImageTransformation&) {
  const Value image = image_of(layer, 4);
  const auto [row, column] = turned(layer, image);
  const Values shear = settings_in(layer, 2, 2, "a shear along x and y");
  const Values shift = settings_in(layer, 3, 2, "a shift along x and y");
  return sampled(image, {row + shear[1] * column + shift[1], column + shear[0] * row + shift[0]});
}

Value cutout(LayerScope& layer, const Layer::Cutout&) {
  const Value image = image_of(layer, 2);
  const Value side = settings_in(layer, 1, 1, "one length")[0];
  Value is_cut = constant_for(side, 1);
  for (const int axis : {2, 3}) {
    const Value centre = convert(layer.noise({1, 1, 1}, Variate::uniform), DType::f64) *
                         (last_along(image, axis) + 1);
    const Value start = map("Max", {map("Floor", {centre - side / 2}), 0});
    const Value end = map("Min", {map("Floor", {start + side}), last_along(image, axis)});
    is_cut = is_cut * map("GreaterEqual", {coordinate(image, axis), start}) *
             map("Less", {coordinate(image, axis), end});
  }
  return stop_gradient(where(convert(is_cut, layer.dtype), 0, image));
}

Value bilinear_resize(LayerScope& layer, const Layer::BilinearResize& config) {
  const Value x = layer.input();
  layer.require_rank(2, std::numeric_limits<int>::max(), "rows and columns");
  if (config.height() < 1 || config.width() < 1)
    reject("its size is {}x{}. Set height and width to 1 or more.", config.height(),
           config.width());
  const Value wider = resample(x, x.rank() - 1, Resampling::Rule::linear, config.width());
  return resample(wider, x.rank() - 2, Resampling::Rule::linear, config.height());
}

}  // namespace

LayerKinds image_layers() {
  return {
      {bilinear_resize, "gives the last two axes another size", Numbers::linear},
      {rotation, "turns an image", Numbers::linear_in_first},
      {composite_image_transformation, "turns, shears and shifts an image",
       Numbers::linear_in_first},
      {cutout, "zeroes a square at a random place", Numbers::linear_in_first},
  };
}

}  // namespace tilewise
