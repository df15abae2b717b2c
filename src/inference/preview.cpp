#include "inference/preview.hpp"

#include <cmath>
#include <numbers>

#include "io/formats/encoding.hpp"

namespace tilewise {
namespace {

/// In pixels.
constexpr double longest_side = 384;
constexpr Index panel_gap = 8;
constexpr double mask_opacity = 0.35;
/// The grey levels leave out this share of the values at each end.
constexpr double clipped_share = 0.005;

/// Neighbouring numbers get distant hues.
std::array<double, 3> colour_of(float label) {
  const double hue = 6 * std::fmod((label - 1) * std::numbers::phi, 1.0);
  std::array<double, 3> colour{};
  for (int i = 0; i < 3; ++i)
    colour[i] = 0.1 + 0.9 * std::clamp(std::abs(std::fmod(hue + 6 - 2 * i, 6.0) - 3) - 1, 0.0, 1.0);
  return colour;
}

/// Along each axis, the slice with the most foreground, or else the middle.
Position fullest_slices(const Volume& mask) {
  std::array<std::vector<Index>, 3> counts;
  for (int axis = 0; axis < 3; ++axis) counts[axis].resize(mask.shape[axis]);
  for_each_slab(whole_box(mask.shape), mask.order, Index{1} << 22, [&](const Box& slab) {
    const std::vector<float> labels = mask.values<float>(slab);
    const float* label = labels.data();
    for (Index i = slab[0].begin; i < slab[0].end; ++i) {
      for (Index j = slab[1].begin; j < slab[1].end; ++j) {
        for (Index k = slab[2].begin; k < slab[2].end; ++k) {
          if (*label++ <= 0) continue;
          ++counts[0][i];
          ++counts[1][j];
          ++counts[2][k];
        }
      }
    }
  });
  Position centre;
  for (const std::vector<Index>& own : counts) {
    const auto key = [&](int i) { return std::pair(own[i], -std::abs(2 * i - count_of(own))); };
    centre.push_back(std::ranges::max(axis_range(0, count_of(own)), {}, key));
  }
  return centre;
}

/// A slice, in pixels.
struct Panel {
  Index height;
  Index width;
  std::vector<float> values;
  std::vector<float> labels;

  bool is_outline(Index y, Index x) const {
    const auto differs = [&](Index dy, Index dx) {
      return labels[std::clamp<Index>(y + dy, 0, height - 1) * width +
                    std::clamp<Index>(x + dx, 0, width - 1)] != labels[y * width + x];
    };
    return differs(1, 0) || differs(-1, 0) || differs(0, 1) || differs(0, -1);
  }
};

std::vector<float> slice_in_pixels(const Volume& source, int normal, Index at,
                                   const Shape& pixels) {
  Box box = whole_box(source.shape);
  box[normal] = {at, at + 1};
  const std::vector<float> voxels = source.values<float>(box);
  Shape shape = source.shape;
  shape.erase(shape.begin() + normal);
  std::vector<float> result;
  for_each_position(pixels, [&](const Position& pixel) {
    const auto voxel = [&](int axis) {
      return (2 * pixel[axis] + 1) * shape[axis] / (2 * pixels[axis]);
    };
    result.push_back(voxels[voxel(0) * shape[1] + voxel(1)]);
  });
  return result;
}

Image painted(const std::vector<Panel>& panels) {
  std::vector<float> sorted;
  Image image{.width = -panel_gap, .channels = 3};
  for (const Panel& panel : panels) {
    std::ranges::copy_if(panel.values, std::back_inserter(sorted),
                         [](float x) { return std::isfinite(x); });
    image.height = std::max(image.height, panel.height);
    image.width += panel.width + panel_gap;
  }
  sorted.resize(std::max<std::size_t>(sorted.size(), 1));
  std::ranges::sort(sorted);
  const auto clipped = static_cast<Index>(clipped_share * static_cast<double>(sorted.size()));
  const double low = sorted[clipped];
  const double range = std::max(sorted.rbegin()[clipped] - low, 1e-30);
  image.pixels.resize(image.height * image.width * 3);
  for (Index left = 0; const Panel& panel : panels) {
    const Index top = (image.height - panel.height) / 2;
    for_each_position({panel.height, panel.width}, [&](const Position& at) {
      const Index pixel = at[0] * panel.width + at[1];
      const double grey = std::fmin(std::fmax((panel.values[pixel] - low) / range, 0), 1);
      const float label = panel.labels[pixel];
      const double opacity = label > 0 ? (panel.is_outline(at[0], at[1]) ? 1 : mask_opacity) : 0;
      for (Index i = 0; const double colour : colour_of(label))
        image.pixels[((top + at[0]) * image.width + left + at[1]) * 3 + i++] =
            static_cast<std::uint8_t>(std::lround(255 * std::lerp(grey, colour, opacity)));
    });
    left += panel.width + panel_gap;
  }
  return image;
}

}  // namespace

Volume classes_of(const Volume& prediction) {
  Shape shape = prediction.shape;
  const Index channels = std::exchange(shape[1], 1);
  return {prediction.name, shape, [=](Box box, const Landing& landing) {
            std::vector<float> greatest(volume(box), channels == 1 ? 0 : -INFINITY);
            std::vector<float> classes(greatest.size());
            for (Index channel = 0; channel < channels; ++channel) {
              box[1] = {channel, channel + 1};
              for (Index i = 0; const float value : prediction.values<float>(box)) {
                if (value > greatest[i])
                  std::tie(greatest[i], classes[i]) =
                      std::pair(value, static_cast<float>(channels == 1 ? 1 : channel));
                ++i;
              }
            }
            decode({}, reinterpret_cast<const std::byte*>(classes.data()),
                   row_major_strides(shape_of(box)), shape_of(box), landing);
          }};
}

Image preview(const Volume& scan, const Volume& classes, const std::optional<Geometry>& geometry) {
  const int space = count_of(scan.shape) - 2;
  Axes axes(3 - space, new_axis);
  axes = joined(axes, axis_range(2, 2 + space));
  Geometry grid = geometry.value_or(Geometry()).rearranged(axes);
  // Rows run from superior or anterior, and columns to the right or posterior.
  const Reorientation turn = grid.is_oriented && grid.axes.size() == 3
                                 ? Reorientation::between(orientation_of(grid.affine), "IPR")
                                 : Reorientation();
  const auto in_view = [&](const Volume& stack) {
    Box first = whole_box(stack.shape);
    first[0] = first[1] = {0, 1};
    return turn.apply(rearranged(framed(stack, first, 0), axes));
  };
  const Volume values = in_view(scan);
  const Volume mask = in_view(classes);
  grid = grid.turned(turn, turn.inverse().apply(values.shape));
  const bool has_spacing = count_of(grid.axes) == space &&
                           std::ranges::count(std::span(grid.spacing).first(space), 0) == 0;
  std::vector<double> lengths(values.shape.begin(), values.shape.end());
  for (int i = 0; has_spacing && i < space; ++i) lengths[grid.axes[i]] *= grid.spacing[i];
  const double scale = longest_side / std::ranges::max(std::span(lengths).last(space));
  const Position centre = fullest_slices(mask);
  std::vector<Panel> panels;
  for (int normal = 0; normal < (space == 3 ? 3 : 1); ++normal) {
    Shape pixels;
    for (int axis = 0; axis < 3; ++axis) {
      if (axis != normal) pixels.push_back(std::max<Index>(std::lround(lengths[axis] * scale), 1));
    }
    panels.push_back({pixels[0], pixels[1], slice_in_pixels(values, normal, centre[normal], pixels),
                      slice_in_pixels(mask, normal, centre[normal], pixels)});
  }
  return painted(panels);
}

}  // namespace tilewise
