#include "inference/interpolation.hpp"

#include <cmath>
#include <numbers>

#include "io/formats/encoding.hpp"

namespace tilewise {
namespace {

/// The spline's prefilter decays by this factor from one entry to the next.
constexpr double spline_pole = std::numbers::sqrt3 - 2;
/// Beyond this distance, its weights are below 1e-7.
constexpr Index spline_radius = 13;

/// The cubic spline that is 1 at 0, and 0 at all other integers.
double cardinal_spline(double x) {
  double sum = 0;
  for (int i = -1; i <= 2; ++i) {
    const double knot = std::floor(x) + i;
    const double t = std::abs(x - knot);
    const double basis = t < 1 ? (4 + t * t * (3 * t - 6)) / 6 : std::pow(2 - t, 3) / 6;
    sum += basis * std::numbers::sqrt3 * std::pow(spline_pole, std::abs(knot));
  }
  return sum;
}

}  // namespace

Interpolation::Interpolation(Index inputs, Index outputs, int order) : inputs_(inputs) {
  if (order != 0 && order != 1 && order != 3)
    reject("the order of interpolation is {}. Use 0, 1 or 3.", order);
  if (inputs == outputs) order = 0;
  const Index span = order == 3 ? 2 * spline_radius : order + 1;
  taps_ = std::min(span, inputs);
  weights_.resize(outputs * taps_);
  const double scale = static_cast<double>(inputs) / static_cast<double>(outputs);
  for (Index output = 0; output < outputs; ++output) {
    const double at = scale * (static_cast<double>(output) + 0.5) - 0.5;
    const Index start = static_cast<Index>(std::floor(order == 0 ? at + 0.5 : at)) - (span - 1) / 2;
    const Index first = first_.emplace_back(std::clamp<Index>(start, 0, inputs - taps_));
    for (Index input = start; input < start + span; ++input) {
      const double distance = at - static_cast<double>(input);
      const double weight = order == 3 ? cardinal_spline(distance) : 1 - order * std::abs(distance);
      weights_[output * taps_ + std::clamp<Index>(input, 0, inputs - 1) - first] +=
          static_cast<float>(weight);
    }
  }
}

std::vector<float> Interpolation::apply(const float* source, Index outer, Interval held,
                                        Index inner, Interval outputs) const {
  std::vector<float> result(outer * outputs.size() * inner);
  float* target = result.data();
  for (Index block = 0; block < outer; ++block, source += held.size() * inner) {
    for (Index output = outputs.begin; output < outputs.end; ++output, target += inner) {
      const float* weights = &weights_[output * taps_];
      const float* terms = source + (first_[output] - held.begin) * inner;
      for (Index tap = 0; tap < taps_; ++tap, terms += inner) {
        const float weight = weights[tap];
#pragma omp simd
        for (Index i = 0; i < inner; ++i) target[i] += weight * terms[i];
      }
    }
  }
  return result;
}

Volume resized(Volume source, const Shape& shape, const Axes& orders) {
  if (shape == source.shape) return source;
  require_sane_shape(shape, "the resampled " + source.name);
  const auto axes = std::make_shared<std::vector<Interpolation>>();
  for (int axis = 0; axis < count_of(shape); ++axis)
    axes->emplace_back(source.shape[axis], shape[axis], orders[axis]);
  // Slabs bound the memory of a box whose source is far larger.
  const Index ratio = ceil_div(entries(source.shape), entries(shape));
  const auto read_slab = [axes, source](const Box& box, const Landing& landing) {
    Box held = box;
    for (int axis = 0; axis < count_of(box); ++axis) held[axis] = (*axes)[axis].reach(box[axis]);
    std::vector<float> values = source.values<float>(held);
    for (int axis = 0; axis < count_of(box); ++axis) {
      if ((*axes)[axis].is_identity()) continue;
      const Index inner = entries(drop_front(shape_of(held), axis + 1));
      values = (*axes)[axis].apply(values.data(), volume(held) / inner / held[axis].size(),
                                   held[axis], inner, box[axis]);
      held[axis] = box[axis];
    }
    decode({}, reinterpret_cast<const std::byte*>(values.data()), row_major_strides(shape_of(box)),
           shape_of(box), landing);
  };
  return {source.name, shape, [=](const Box& box, const Landing& landing) {
            for_each_slab(box, row_major_order(count_of(box)),
                          std::max<Index>((Index{1} << 23) / ratio, 1),
                          [&](const Box& slab) { read_slab(slab, landing.of(slab, box)); });
          }};
}

Shape shape_at_spacing(const Volume& stack, const std::optional<Geometry>& geometry,
                       const std::vector<double>& spacing) {
  Shape shape = stack.shape;
  const int space = count_of(shape) - 2;
  const auto is_length = [](double x) { return x > 0 && std::isfinite(x); };
  if ((spacing.size() != 1 && count_of(spacing) != space) ||
      !std::ranges::all_of(spacing, is_length))
    reject(
        "the spacing is [{}]. Give one positive length, or one for each of the {} axes of space.",
        fmt::join(spacing, ", "), space);
  const Geometry own = geometry.value_or(Geometry()).rearranged(axis_range(2, count_of(shape)));
  for (int i = 0; i < space; ++i) {
    if (count_of(own.axes) < space || own.spacing[i] == 0)
      reject("{} does not give the size of its voxels, so it cannot be resampled to a spacing.",
             stack.name);
    const double extent =
        own.spacing[i] / spacing[i % spacing.size()] * static_cast<double>(shape[2 + i]);
    shape[2 + i] = static_cast<Index>(std::clamp(std::nearbyint(extent), 1.0, 0x1p41));
  }
  require_sane_shape(shape, "at that spacing, " + stack.name);
  return shape;
}

}  // namespace tilewise
