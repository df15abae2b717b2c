#include "backend/cpu/conv/algorithms.hpp"
#include "backend/cpu/conv/polyphase.hpp"
#include "backend/cpu/parallel.hpp"
#include "backend/cpu/simd/blocks.hpp"
#include "backend/cpu/simd/panels.hpp"

namespace tilewise::cpu {
namespace {

/// The most entries of a window that one product sums over.
constexpr Index most_depth = 288;
/// A filter of more floats than this leaves the L2 cache, so each block takes more positions.
constexpr Index cached_filter = 128 << 10;
/// A row of at least this many outputs is a block by itself, and is written in place.
constexpr Index long_row = 24;

/// The output or the image's gradient, as products of the packed filter with the windows of a block
/// of positions, which are gathered a few taps at a time.
class ImplicitGemm final : public Kernel {
 public:
  ImplicitGemm(const Call& call, int threads)
      : shape_(call),
        threads_(threads_for(static_cast<Index>(textbook_work(call)) / 8, threads)),
        panels_(ceil_div(shape_.filters, width_)),
        panel_pitch_(panel_pitch(width_, shape_.taps() * shape_.channels)),
        chunk_channels_(ceil_div(shape_.channels, ceil_div(shape_.channels, most_depth))),
        chunk_taps_(most_depth / chunk_channels_),
        tap_offsets_(shape_.taps()),
        lines_(shape_.samples * count(0) * count(1)) {
    list_phases();
    for (Index i = 0; i < width_; ++i) filter_offsets_.push_back(i * filter_strides().row);
    const bool is_cached = panels_ * panel_pitch_ <= cached_filter;
    const Index positions = is_cached ? 96 : 192;
    across_ = ceil_div(count(2), positions);
    piece_ = ceil_div(count(2), across_);
    block_lines_ = is_cached && piece_ >= long_row ? 1 : positions / piece_;
    const Index wanted = threads_ > 1 ? 4 * threads_ : 1;
    down_ = std::max(ceil_div(lines_, block_lines_),
                     std::min(wanted, lines_ / ceil_div(2 * long_row, piece_)));
    strips_ = std::min(std::max(ceil_div(wanted, down_ * across_), ceil_div(shape_.filters, 256)),
                       panels_);
  }

  Index workspace_bytes() const override {
    return (panels_ * panel_pitch_ + threads_ * own_floats()) * Index{sizeof(float)};
  }
  double busy_threads() const override { return busy_with(down_ * across_ * strips_, threads_); }

  void run(const Addresses& at) override {
    auto* packed = reinterpret_cast<float*>(at.workspace);
    pack_filter(at.operand<float>(shape_.other_operand), packed);
    parallel_for(threads_, strips_ * down_ * across_, [&](Index task, int thread) {
      const Interval panels = even_piece(panels_, strips_, task / across_ / down_);
      const Block block{even_piece(lines_, down_, task / across_ % down_),
                        even_piece(count(2), across_, task % across_),
                        {panels.begin * width_, std::min(panels.end * width_, shape_.filters)}};
      for (const Phase& phase : phases_)
        compute(at, phase, block, packed + panels_ * panel_pitch_ + thread * own_floats());
    });
  }

 private:
  using Offsets = std::array<Index, max_spatial_axes>;

  struct Phase {
    std::array<const AxisPhase*, max_spatial_axes> axes;
    /// Its taps are adjacent in the packed filter, from this one on.
    Index first_tap;
    std::vector<Offsets> taps;
  };

  /// Rows of outputs and a part of each, counted within a phase, and some filters.
  struct Block {
    Interval lines;
    Interval widths;
    Interval filters;
  };

  Index count(int axis) const { return shape_.phases[axis][0].count; }
  Index sums_pitch() const { return ceil_div(panels_, strips_) * width_ + 16; }
  Index window_floats() const { return round_up(block_lines_ * piece_ * most_depth, 16); }
  Index own_floats() const { return window_floats() + block_lines_ * piece_ * sums_pitch(); }

  /// Along the output's channels and the input's.
  MatrixStrides filter_strides() const {
    const Index taps = shape_.taps();
    return shape_.is_transposed ? MatrixStrides{taps, shape_.filters * taps}
                                : MatrixStrides{shape_.channels * taps, taps};
  }

  void list_phases() {
    const auto& [depths, heights, widths] = shape_.phases;
    // A tap that no phase of a small tile uses goes to the last place.
    std::ranges::fill(tap_offsets_, (shape_.taps() - 1) * shape_.channels * width_);
    Index next = 0;
    for_each_position({std::ssize(depths), std::ssize(heights), std::ssize(widths)},
                      [&](const Position& at) {
                        Phase& phase = phases_.emplace_back(
                            std::array{&depths[at[0]], &heights[at[1]], &widths[at[2]]}, next);
                        for (const auto [i, d] : phase.axes[0]->taps) {
                          for (const auto [j, h] : phase.axes[1]->taps) {
                            for (const auto [k, w] : phase.axes[2]->taps) {
                              tap_offsets_[(i * shape_.sizes[1] + j) * shape_.sizes[2] + k] =
                                  next++ * shape_.channels * width_;
                              phase.taps.push_back({d, h, w});
                            }
                          }
                        }
                      });
  }

  /// Each panel has a row for each tap and channel.
  void pack_filter(const float* filter, float* packed) const {
    const MatrixStrides strides = filter_strides();
    const Index pieces = ceil_div(shape_.channels, 16);
    parallel_for(threads_for(panels_ * panel_pitch_, threads_), panels_ * pieces, [&](Index item) {
      const Index first = item / pieces * width_;
      const Index filters = std::min(width_, shape_.filters - first);
      const Interval channels = even_piece(shape_.channels, pieces, item % pieces);
      const float* source = filter + first * strides.row + channels.begin * strides.column;
      float* target = packed + item / pieces * panel_pitch_ + channels.begin * width_;
      if (shape_.taps() == 1)
        return routines_.pack(source, strides, filters, channels.size(), width_, target, 0);
      for (Index tap = 0; filters < width_ && tap < shape_.taps(); ++tap)
        std::fill_n(target + tap_offsets_[tap], channels.size() * width_, 0.0F);
      for (Index i = 0; i < channels.size(); ++i) {
        copies_.transpose_listed(source + i * strides.column,
                                 std::span(filter_offsets_).first(filters), target + i * width_,
                                 tap_offsets_);
      }
    });
  }

  /// Passes the sample, depth and height of each of a block's lines that the phase has, and its
  /// first row in the product. Returns the number of rows.
  template <class Visit>
  Index for_each_line(const Phase& phase, const Block& block, Visit visit) const {
    Index row = 0;
    for (Index line = block.lines.begin; line < block.lines.end; ++line) {
      const Index depth = line / count(1) % count(0);
      const Index height = line % count(1);
      if (depth >= phase.axes[0]->count || height >= phase.axes[1]->count) continue;
      visit(line / count(1) / count(0), depth, height, row);
      row += block.widths.size();
    }
    return row;
  }

  /// A matrix whose rows are some taps and channels of each window.
  struct Gathered {
    const float* first;
    Index pitch;
    /// The input that the next block is likely to be the first to read.
    Runs next;
  };

  Gathered gather(const float* input, const Phase& phase, const Block& block,
                  std::span<const Offsets> taps, Interval channels, float* windows) const {
    const auto [depths, heights, widths] = phase.axes;
    const Index size = channels.size();
    const Index pitch = std::ssize(taps) * size;
    const Index step = widths->input_step * shape_.input.spatial[2];
    Gathered matrix = {windows, pitch};
    for_each_line(phase, block, [&](Index sample, Index depth, Index height, Index row) {
      float* target = windows + row * pitch;
      for (const Offsets& tap : taps) {
        const Index d = depth * depths->input_step + tap[0];
        const Index h = height * heights->input_step + tap[1];
        const bool has_row =
            Interval{0, depths->inputs}.contains(d) && Interval{0, heights->inputs}.contains(h);
        Interval inside = intersect(widths->inside(tap[2]), block.widths);
        if (!has_row || inside.empty()) inside = {block.widths.end, block.widths.end};
        for (const Interval padding :
             {Interval{block.widths.begin, inside.begin}, {inside.end, block.widths.end}}) {
          for (Index w = padding.begin; w < padding.end; ++w)
            std::fill_n(target + (w - block.widths.begin) * pitch, size, 0.0F);
        }
        if (!inside.empty()) {
          const float* source =
              input + channels.begin +
              shape_.input.at(sample, d, h, inside.begin * widths->input_step + tap[2]);
          if (taps.size() == 1 && block.lines.size() == 1 && inside == block.widths) {
            std::tie(matrix.first, matrix.pitch) = std::pair(source, step);
          } else {
            copies_.copy_rows(source, step, target + (inside.begin - block.widths.begin) * pitch,
                              pitch, inside.size(), size);
          }
          if (block.lines.size() == 1 && across_ == 1) {
            matrix.next = {input + channels.begin + shape_.input.at(sample, d, h + 1, 0),
                           heights->input_step * widths->inputs, size, shape_.input.spatial[2]};
          }
        }
        target += size;
      }
    });
    return matrix;
  }

  void compute(const Addresses& at, const Phase& phase, Block block, float* windows) const {
    const auto [depths, heights, widths] = phase.axes;
    block.widths.end = std::min(block.widths.end, widths->count);
    const auto output_of = [&](Index sample, Index depth, Index height) {
      return at.result<float>() + block.filters.begin +
             shape_.output.at(sample, depths->first + depth * depths->step,
                              heights->first + height * heights->step,
                              widths->first + block.widths.begin * widths->step);
    };
    const Index output_step = widths->step * shape_.output.spatial[2];
    const bool is_in_place = block.lines.size() == 1;
    float* sums = windows + window_floats();
    const Index rows =
        for_each_line(phase, block, [&](Index sample, Index depth, Index height, Index) {
          if (is_in_place) sums = output_of(sample, depth, height);
        });
    Gemm product{rows, block.filters.size(),   0,
                 {},   {width_, panel_pitch_}, {is_in_place ? output_step : sums_pitch(), 1}};
    for (Index row = 0; phase.taps.empty() && row < rows; ++row)
      std::fill_n(sums + row * product.c.row, product.n, 0.0F);

    const float* panels =
        reinterpret_cast<const float*>(at.workspace) + block.filters.begin / width_ * panel_pitch_;
    for (Index tap = 0; rows > 0 && tap < std::ssize(phase.taps); tap += chunk_taps_) {
      const auto taps =
          std::span(phase.taps).subspan(tap, std::min(chunk_taps_, std::ssize(phase.taps) - tap));
      for (Index channel = 0; channel < shape_.channels; channel += chunk_channels_) {
        const Interval channels = {channel, std::min(channel + chunk_channels_, shape_.channels)};
        const auto [matrix, pitch, next] =
            gather(at.operand<float>(shape_.input_operand), phase, block, taps, channels, windows);
        product.k = std::ssize(taps) * channels.size();
        product.a = {pitch, 1};
        multiply_by_panels(product, matrix,
                           panels + ((phase.first_tap + tap) * shape_.channels + channel) * width_,
                           sums, next);
        product.accumulate = true;
      }
    }
    if (is_in_place) return;
    for_each_line(phase, block, [&](Index sample, Index depth, Index height, Index row) {
      copies_.copy_rows(sums + row * product.c.row, product.c.row, output_of(sample, depth, height),
                        output_step, block.widths.size(), product.n);
    });
  }

  PanelRoutines routines_ = panel_routines();
  BlockRoutines<float> copies_ = block_routines<float>();
  Index width_ = routines_.width;
  Polyphase shape_;
  int threads_;
  Index panels_;
  Index panel_pitch_;
  /// One product takes several whole taps, or some channels of one.
  Index chunk_channels_;
  Index chunk_taps_;
  std::vector<Phase> phases_;
  /// Of each tap in a panel, and of each of a panel's filters in the filter.
  std::vector<Index> tap_offsets_;
  std::vector<Index> filter_offsets_;
  /// The rows of outputs in the longest phase, and the most of them and of their outputs in a
  /// block.
  Index lines_;
  Index block_lines_;
  Index piece_;
  /// The number of blocks along the lines, the width and the filters.
  Index down_;
  Index across_;
  Index strips_;
};

}  // namespace

std::unique_ptr<Kernel> make_implicit_gemm(const Call& call, int threads) {
  return std::make_unique<ImplicitGemm>(call, threads);
}

}  // namespace tilewise::cpu
