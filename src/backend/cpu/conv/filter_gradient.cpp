#include "backend/cpu/conv/algorithms.hpp"
#include "backend/cpu/copy.hpp"
#include "backend/cpu/kernels.hpp"
#include "backend/cpu/parallel.hpp"
#include "backend/cpu/simd/panels.hpp"
#include "backend/cpu/volume.hpp"
#include "ops/conv.hpp"

namespace tilewise::cpu {
namespace {

/// Output positions per step, so that a panel of `dy` stays in the L1 cache.
constexpr Index chunk_positions = 256;
/// Gradients of more than this many floats are split across threads, not accumulated per thread.
constexpr Index large_filter = Index{1} << 17;

/// The filter gradient as a matrix product over output positions, without im2col.
///
/// With channels last, the taps along the width times a block of channels are contiguous in a row
/// of the image. That part of the filter is a strip. Each position reads its entries for a strip at
/// an offset into a padded copy of a few image rows, so even 1 or 3 channels fill a register tile.
class FilterGradient final : public Kernel {
 public:
  FilterGradient(const Call& call, int threads)
      : volume_(
            local_volume(op_of<Conv>(call).windows, call.operands[0].box, call.operands[1].box)),
        image_(call.operands[0]),
        output_(call.operands[1]),
        channels_(call.results[0].box[1].size()),
        filters_(call.results[0].box[0].size()),
        threads_(threads_for(volume(call.loops), threads)),
        block_(channels_ % 32 == 0 ? 32 : (channels_ % 16 == 0 ? 16 : channels_)),
        strip_taps_(width().window.dilation == 1 ? width().window.size : 1),
        strip_length_(strip_taps_ * block_),
        strips_(entries(drop_front(call.results[0].shape())) / strip_length_),
        pieces_(ceil_div(width().outputs, chunk_positions)),
        piece_length_(ceil_div(width().outputs, pieces_)),
        segments_(volume(call.operands[1].box) / filters_ / width().outputs * pieces_),
        chunk_segments_(chunk_positions / piece_length_),
        segment_floats_(((piece_length_ - 1) * width().window.stride + strip_taps_) * block_),
        padded_filters_(round_up(filters_, routines_.width)),
        total_floats_(strips_ * strip_length_ * padded_filters_),
        shares_strips_(total_floats_ > large_filter && strips_ >= 4 * Index{threads_}),
        to_filter_(totals_layout(),
                   Layout::dense(DType::f32, totals_layout().box, row_major_order(4)), threads) {}

  Index workspace_bytes() const override {
    return (total_sets() * total_floats_ + threads_ * scratch_floats()) * Index{sizeof(float)};
  }

  double busy_threads() const override {
    return busy_with(shares_strips_ ? strips_ : segments_, threads_);
  }

  void run(const Addresses& at) override {
    auto* totals = reinterpret_cast<float*>(at.workspace);
    on_threads(threads_, [&](int thread) {
      sweep(at, shares_strips_ ? Interval{0, segments_} : even_piece(segments_, threads_, thread),
            shares_strips_ ? even_piece(strips_, threads_, thread) : Interval{0, strips_},
            totals + thread % total_sets() * total_floats_,
            totals + total_sets() * total_floats_ + thread * scratch_floats());
    });
    add_terms(threads_, totals + total_floats_, total_sets() - 1, total_floats_,
              {totals, static_cast<std::size_t>(total_floats_)});
    to_filter_(totals, at.result<float>());
  }

 private:
  const SpatialAxis& width() const { return volume_[2]; }
  Index total_sets() const { return shares_strips_ ? 1 : threads_; }
  Index pitch() const { return panel_pitch(routines_.width, chunk_positions); }
  /// A single panel keeps the layout of `dy`.
  Index panel_row() const { return std::min(filters_, routines_.width); }
  Index panel_floats() const { return padded_filters_ / routines_.width * pitch(); }
  /// The last tile of a strip may read past its end.
  Index row_floats() const { return round_up(chunk_segments_ * segment_floats_ + tile_rows, 16); }
  Index scratch_floats() const { return panel_floats() + row_floats(); }

  /// The totals as filters x channel blocks x channels in a block x taps.
  Layout totals_layout() const {
    const Index taps = strips_ * strip_length_ / channels_;
    const Index tap_stride = block_ * padded_filters_;
    return {DType::f32,
            whole_box({filters_, channels_ / block_, block_, taps}),
            {1, taps * tap_stride, padded_filters_, tap_stride}};
  }

  /// A segment is a row of outputs, or a piece of a long one.
  Interval outputs_of(Index segment) const {
    const Index first = segment % pieces_ * piece_length_;
    return {first, std::min(first + piece_length_, width().outputs)};
  }

  void sweep(const Addresses& at, Interval segments, Interval strips, float* totals,
             float* panels) const {
    const Index strip_floats = strip_length_ * padded_filters_;
    if (segments.empty()) std::fill_n(totals, total_floats_, 0.0F);
    float* rows = panels + panel_floats();
    std::fill_n(rows, row_floats(), 0.0F);
    std::array<Index, chunk_positions> offsets;
    for (Index i = 0; i < chunk_segments_; ++i) offsets[i] = i * segment_floats_;
    const Index chunks = ceil_div(segments.size(), chunk_segments_);
    for (Index chunk = 0; chunk < chunks; ++chunk) {
      const Interval share = even_piece(segments.size(), chunks, chunk);
      const Index first = segments.begin + share.begin;
      // Segments differ in length only if a row has several, and then each chunk is one segment.
      const Index length = outputs_of(first).size();
      for (Index i = 0; i < share.size(); ++i)
        pack_gradients(at.operand<float>(1), first + i, panels + i * length * panel_row());
      for (Index strip = strips.begin; strip < strips.end; ++strip) {
        for (Index i = 0; i < share.size(); ++i) {
          copy_row(at.operand<float>(0), first + i, strip, rows + i * segment_floats_);
        }
        for (Index f = 0; f < padded_filters_; f += routines_.width) {
          multiply_(
              {.rows = strip_length_,
               .columns = std::min(routines_.width, round_up(filters_ - f, routines_.width / 2)),
               .depth = length,
               .a = {1, width().window.stride * block_},
               .b_row = panel_row(),
               .c_row = padded_filters_,
               .accumulate = chunk > 0,
               .runs = std::span(offsets).first(share.size())},
              rows, panels + f / routines_.width * pitch(), totals + strip * strip_floats + f);
        }
      }
    }
  }

  void pack_gradients(const float* gradients, Index segment, float* panels) const {
    const Index line = segment / pieces_;
    const Index plane = line / volume_[1].outputs;
    const Interval outputs = outputs_of(segment);
    const Index step = output_.spatial[2];
    gradients += output_.at(plane / volume_[0].outputs, plane % volume_[0].outputs,
                            line % volume_[1].outputs, outputs.begin);
    if (panel_row() < filters_)
      return routines_.pack(gradients, {1, step}, filters_, outputs.size(), routines_.width, panels,
                            pitch());
    copy_pixels(gradients, step, outputs.size(), filters_, panels);
    std::fill_n(panels + outputs.size() * filters_, routines_.width, 0.0F);
  }

  void copy_pixels(const float* source, Index step, Index count, Index size, float* dense) const {
    if (step == size) return static_cast<void>(std::copy_n(source, count * size, dense));
    copies_.copy_rows(source, step, dense, size, count, size);
  }

  /// Copies the image row that a segment reads for a strip, with its padding.
  void copy_row(const float* image, Index segment, Index strip, float* row) const {
    Index line = segment / pieces_;
    std::array<Index, 2> input{};
    bool is_inside = true;
    const Index across = width().window.size / strip_taps_;
    const Index tap = strip % across;
    strip /= across;
    for (const int axis : {1, 0}) {
      const auto& [window, inputs, outputs] = volume_[axis];
      input[axis] = window.input(line % outputs, strip % window.size);
      is_inside = is_inside && 0 <= input[axis] && input[axis] < inputs;
      line /= outputs;
      strip /= window.size;
    }
    const Interval own = outputs_of(segment);
    const Interval reach = {width().window.input(own.begin, tap),
                            width().window.input(own.end - 1, tap) + strip_taps_};
    const Interval held = intersect(reach, {0, is_inside ? width().inputs : 0});
    if (held.empty()) {
      std::fill_n(row, reach.size() * block_, 0.0F);
      return;
    }
    const float* source = image + image_.at(line, input[0], input[1], held.begin) + strip * block_;
    row = std::fill_n(row, (held.begin - reach.begin) * block_, 0.0F);
    copy_pixels(source, image_.spatial[2], held.size(), block_, row);
    std::fill_n(row + held.size() * block_, (reach.end - held.end) * block_, 0.0F);
  }

  PanelRoutines routines_ = panel_routines();
  BlockRoutines<float> copies_ = block_routines<float>();
  decltype(ProductRoutines::multiply) multiply_ = product_routines().multiply;
  Volume volume_;
  VolumeStrides image_;
  VolumeStrides output_;
  Index channels_;
  Index filters_;
  int threads_;
  /// Channels in a block.
  Index block_;
  /// All taps along the width, or one if they are dilated.
  Index strip_taps_;
  Index strip_length_;
  Index strips_;
  /// Segments in a row of outputs.
  Index pieces_;
  Index piece_length_;
  Index segments_;
  Index chunk_segments_;
  Index segment_floats_;
  Index padded_filters_;
  Index total_floats_;
  bool shares_strips_;
  StridedCopy<float, float> to_filter_;
};

}  // namespace

std::unique_ptr<Kernel> make_filter_gradient(const Call& call, int threads) {
  return std::make_unique<FilterGradient>(call, threads);
}

}  // namespace tilewise::cpu
