#pragma once

#include <vector>

#include "backend/cpu/conv/winograd_plan.hpp"
#include "backend/cpu/simd/blocks.hpp"

namespace tilewise::cpu {

/// Transforms one cache line of channels along all axes, between a tile and its Winograd points.
class TileTransform {
 public:
  /// `strides` are the tile's. `lead` is the prefetch distance to the next tile, or 0 for none.
  TileTransform(const WinogradRules& rules, Transform kind, const Triple& strides, Index pitch,
                bool is_half, Index lead = 0);

  void operator()(const float* source, float* target) const {
    alignas(memory_alignment) StagedTile staged;
    for (const auto& [pass, sweep] : passes_) {
      float* next = &sweep == &passes_.back().second ? target : staged.data();
      pass(sweep, source, next);
      source = next;
    }
  }

  /// True if the first of several passes runs along the width.
  bool starts_with_rows() const { return starts_with_rows_; }
  /// For such a transform of a tile of which only some whole rows lie in the tensor.
  void from_rows(const TilePart& part, const float* source, float* target) const;

 private:
  bool starts_with_rows_;
  std::vector<std::pair<LinePass, Sweep>> passes_;
};

/// Transforms input or output tiles, numbered in memory order, to or from their points.
class TensorTiles {
 public:
  /// `kind` selects the tensor and the direction. `pitch` is the stride between points.
  TensorTiles(const Correlation& correlation, const WinogradPlan& plan, Transform kind,
              Index pitch);

  /// At each point, the tiles are the rows of a matrix, `row` floats apart. The columns are the
  /// channels, which start on a line boundary. The rest of the last line is unspecified.
  void read(const float* tensor, Interval tiles, Interval channels, float* points, Index row) const;
  void write(const float* points, Index row, Interval tiles, Interval channels,
             float* tensor) const;

 private:
  /// Calls `visit(offset, part, is_whole, tile, channel)` for each line. `offset` is that of the
  /// tile's first entry inside the tensor.
  template <class Visit> void for_each_line(Interval tiles, Interval channels, Visit visit) const;

  LineRoutines routines_ = line_routines();
  WinogradRules rules_;
  Triple grid_;
  Triple pads_ = {};
  Triple sizes_;
  Triple extents_;
  VolumeStrides strides_;
  /// The floats from the tensor's first entry to its end.
  Index span_;
  /// Full lines, then half lines. Each has a direct transform, then one for a staged tile.
  std::vector<TileTransform> transforms_;
};

/// Transforms a line of filters to or from its points, one channel at a time.
class FilterTiles {
 public:
  FilterTiles(const Correlation& correlation, const WinogradPlan& plan, Transform kind,
              Index pitch);

  /// At each point, the channels are the rows of a matrix with a panel of columns.
  void read(const float* filter, Interval channels, Interval filters, float* points) const;
  void write(const float* points, Interval channels, Interval filters, bool adds,
             float* filter) const;

 private:
  /// Calls `visit(offset, count, place)` for each channel of each line, with its offsets in the
  /// filter and in the points.
  template <class Visit>
  void for_each_line(const float* filter, Interval channels, Interval filters, Visit visit) const;

  BlockRoutines<float> routines_ = block_routines<float>();
  Correlation correlation_;
  Index panel_;
  TileTransform transform_;
};

}  // namespace tilewise::cpu
