#include "backend/cpu/conv/winograd_transforms.hpp"

#include <ranges>

#include <hwy/cache_control.h>

namespace tilewise::cpu {
namespace {

Index terms_of(const WinogradRule& rule, Transform kind) {
  if (kind == Transform::image) return rule.points();
  return kind == Transform::filter || kind == Transform::filter_gradient ? rule.taps : rule.outputs;
}

Triple tap_strides(const Correlation& correlation) {
  const Index step = correlation.is_mirrored ? -line_floats : line_floats;
  const Index width = correlation.volume[2].window.size;
  return {step * width * correlation.volume[1].window.size, step * width, step};
}

}  // namespace

TileTransform::TileTransform(const WinogradRules& rules, Transform kind, const Triple& strides,
                             Index pitch, bool is_half, Index lead) {
  const bool returns = kind >= Transform::output;
  const Index width = rules[2].points();
  const Triple point_strides = {rules[1].points() * width * pitch, width * pitch, pitch};
  // The pass that accesses the tensor runs along its rows.
  Axes axes = returns ? Axes{0, 1, 2} : Axes{2, 1, 0};
  std::erase_if(axes, [&](int axis) { return rules[axis].taps == 1; });
  starts_with_rows_ = axes.size() > 1 && axes.front() == 2;
  Triple sizes;
  for (int axis = 0; axis < max_spatial_axes; ++axis) {
    sizes[axis] = returns ? rules[axis].points() : terms_of(rules[axis], kind);
  }
  for (const int axis : axes) {
    const Triple& from =
        axis != axes.front() ? staged_strides : (returns ? point_strides : strides);
    const Triple& to = axis != axes.back() ? staged_strides : (returns ? strides : point_strides);
    const int outer = axis == 0 ? 1 : 0;
    const int inner = axis == 2 ? 1 : 2;
    passes_.emplace_back(line_routines().pass(rules[axis], kind, is_half),
                         Sweep{{sizes[outer], sizes[inner]},
                               {from[outer], from[inner], from[axis]},
                               {to[outer], to[inner], to[axis]}});
    sizes[axis] = returns ? terms_of(rules[axis], kind) : rules[axis].points();
  }
  (returns ? passes_.back().second.target_lead : passes_.front().second.source_lead) = lead;
}

void TileTransform::from_rows(const TilePart& part, const float* source, float* target) const {
  alignas(memory_alignment) StagedTile staged;
  const auto row = [&](Index depth, Index height) {
    return staged.data() + depth * staged_strides[0] + height * staged_strides[1];
  };
  const auto [depths, heights, widths] = part.inside;
  for (Index depth = 0; depth < part.extents[0]; ++depth) {
    for (Index height = 0; height < part.extents[1]; ++height) {
      if (!depths.contains(depth) || !heights.contains(height))
        std::fill_n(row(depth, height), staged_strides[1], 0.0F);
    }
  }
  auto [first, rows] = passes_.front();
  rows.counts = {depths.size(), heights.size()};
  first(rows, source, row(depths.begin, heights.begin));
  for (const auto& [pass, sweep] : passes_ | std::views::drop(1))
    pass(sweep, staged.data(), &sweep == &passes_.back().second ? target : staged.data());
}

TensorTiles::TensorTiles(const Correlation& correlation, const WinogradPlan& plan, Transform kind,
                         Index pitch)
    : rules_(plan.rules), grid_(plan.grid) {
  const bool is_input = kind == Transform::image;
  strides_ = is_input ? correlation.input : correlation.output;
  for (int axis = 0; axis < max_spatial_axes; ++axis) {
    const auto& [window, inputs, outputs] = correlation.volume[axis];
    if (is_input) pads_[axis] = window.pad;
    sizes_[axis] = is_input ? inputs : outputs;
    extents_[axis] = terms_of(rules_[axis], kind);
  }
  span_ = strides_.at(correlation.samples - 1, sizes_[0] - 1, sizes_[1] - 1, sizes_[2] - 1) +
          (is_input ? correlation.channels : correlation.filters);
  const Index lead = rules_[2].outputs * strides_.spatial[2];
  for (const bool is_half : {false, true}) {
    transforms_.emplace_back(rules_, kind, strides_.spatial, pitch, is_half, lead);
    transforms_.emplace_back(rules_, kind, staged_strides, pitch, is_half);
  }
}

template <class Visit>
void TensorTiles::for_each_line(Interval tiles, Interval channels, Visit visit) const {
  TilePart part{.extents = extents_, .strides = strides_.spatial};
  for (Index tile = tiles.begin; tile < tiles.end; ++tile) {
    Index rest = tile;
    Index offset = 0;
    bool is_whole = true;
    for (int axis = max_spatial_axes - 1; axis >= 0; --axis) {
      const Index first = rest % grid_[axis] * rules_[axis].outputs - pads_[axis];
      rest /= grid_[axis];
      const Index begin = std::clamp<Index>(-first, 0, extents_[axis]);
      part.inside[axis] = {begin, std::clamp(sizes_[axis] - first, begin, extents_[axis])};
      is_whole = is_whole && part.inside[axis].size() == extents_[axis];
      offset += std::max<Index>(std::min(first, sizes_[axis] - 1), 0) * strides_.spatial[axis];
    }
    offset += rest * strides_.sample;
    for (Index channel = channels.begin; channel < channels.end; channel += line_floats) {
      part.floats = std::min(line_floats, channels.end - channel);
      visit(offset + channel, part, is_whole, tile - tiles.begin, channel - channels.begin);
    }
  }
}

void TensorTiles::read(const float* tensor, Interval tiles, Interval channels, float* points,
                       Index row) const {
  for_each_line(tiles, channels,
                [&](Index offset, const TilePart& part, bool is_whole, Index tile, Index channel) {
                  const bool is_half = part.floats <= line_floats / 2;
                  const TileTransform* transform = &transforms_[is_half ? 2 : 0];
                  float* target = points + tile * row + channel;
                  const auto [depths, heights, widths] = part.inside;
                  const Index reach =
                      strides_.at(0, depths.size() - 1, heights.size() - 1, widths.size() - 1);
                  // A short line over-reads, which is harmless inside the tensor.
                  const bool has_rows = !depths.empty() && !heights.empty() &&
                                        widths.size() == extents_[2] &&
                                        offset + reach + line_floats <= span_;
                  if (has_rows && is_whole) {
                    transform[0](tensor + offset, target);
                  } else if (has_rows && transform->starts_with_rows()) {
                    transform->from_rows(part, tensor + offset, target);
                  } else {
                    alignas(memory_alignment) StagedTile staged;
                    routines_.stage(part, tensor + offset, staged.data());
                    transform[1](staged.data(), target);
                  }
                });
}

void TensorTiles::write(const float* points, Index row, Interval tiles, Interval channels,
                        float* tensor) const {
  for_each_line(tiles, channels,
                [&](Index offset, const TilePart& part, bool is_whole, Index tile, Index channel) {
                  const TileTransform* transform =
                      &transforms_[part.floats <= line_floats / 2 ? 2 : 0];
                  const float* source = points + tile * row + channel;
                  if (is_whole && part.floats % (line_floats / 2) == 0) {
                    transform[0](source, tensor + offset);
                  } else {
                    alignas(memory_alignment) StagedTile staged;
                    transform[1](source, staged.data());
                    routines_.unstage(part, staged.data(), tensor + offset);
                  }
                });
}

FilterTiles::FilterTiles(const Correlation& correlation, const WinogradPlan& plan, Transform kind,
                         Index pitch)
    : correlation_(correlation),
      panel_(plan.panel),
      transform_(plan.rules, kind, tap_strides(correlation), pitch, false) {}

template <class Visit>
void FilterTiles::for_each_line(const float* filter, Interval channels, Interval filters,
                                Visit visit) const {
  const Index taps = correlation_.taps();
  const Index channel_stride = correlation_.channel_stride;
  const Index filter_stride = correlation_.filter_stride;
  const Index lead = ceil_div(64, taps) * channel_stride;
  for (Index first = filters.begin; first < filters.end; first += line_floats) {
    const Index count = std::min(line_floats, filters.end - first);
    for (Index channel = channels.begin; channel < channels.end; ++channel) {
      const Index offset = first * filter_stride + channel * channel_stride;
      for (Index i = 0; i < count; ++i) {
        for (Index tap = 0; tap < taps; tap += line_floats) {
          hwy::Prefetch(filter + offset + lead + i * filter_stride + tap);
        }
      }
      visit(offset, count, (channel - channels.begin) * panel_ + first - filters.begin);
    }
  }
}

void FilterTiles::read(const float* filter, Interval channels, Interval filters,
                       float* points) const {
  const Index taps = correlation_.taps();
  alignas(memory_alignment) StagedTile lines;
  std::fill_n(lines.begin(), taps * line_floats, 0.0F);
  for_each_line(filter, channels, filters, [&](Index offset, Index count, Index place) {
    routines_.transpose(filter + offset, correlation_.filter_stride, lines.data(), line_floats,
                        count, taps);
    transform_(lines.data() + (correlation_.is_mirrored ? (taps - 1) * line_floats : 0),
               points + place);
  });
}

void FilterTiles::write(const float* points, Interval channels, Interval filters, bool adds,
                        float* filter) const {
  const Index taps = correlation_.taps();
  const Index stride = correlation_.filter_stride;
  alignas(memory_alignment) StagedTile lines;
  for_each_line(filter, channels, filters, [&](Index offset, Index count, Index place) {
    transform_(points + place, lines.data());
    for (Index i = 0; adds && i < count; ++i) {
      for (Index tap = 0; tap < taps; ++tap) {
        lines[tap * line_floats + i] += filter[offset + i * stride + tap];
      }
    }
    routines_.transpose(lines.data(), line_floats, filter + offset, stride, taps, count);
  });
}

}  // namespace tilewise::cpu
