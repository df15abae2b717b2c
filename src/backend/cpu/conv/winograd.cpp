#include "backend/cpu/conv/algorithms.hpp"
#include "backend/cpu/conv/winograd_transforms.hpp"
#include "backend/cpu/parallel.hpp"
#include "backend/cpu/pitch.hpp"
#include "backend/cpu/simd/products.hpp"

namespace tilewise::cpu {
namespace {

Interval piece_of(Index extent, Index size, Index number) {
  return {number * size, std::min((number + 1) * size, extent)};
}

/// The base of the three passes. Each Winograd point has a matrix per channel chunk of the input,
/// per chunk and panel of the filter, and per panel of the output.
class Winograd : public Kernel {
 protected:
  Winograd(const Correlation& correlation, const WinogradPlan& plan, int threads)
      : shape_(correlation),
        plan_(plan),
        threads_(threads_for(static_cast<Index>(plan.work) / 8, threads)),
        blocks_(ceil_div(plan.tiles, plan.block)),
        chunks_(ceil_div(correlation.channels, plan.chunk)),
        panels_(ceil_div(correlation.filters, plan.panel)),
        input_row_(correlation.channels <= line_floats / 2 ? line_floats / 2 : plan.chunk),
        input_pitch_(odd_pitch(plan.block * input_row_)),
        filter_pitch_(odd_pitch(std::min(plan.chunk, correlation.channels) * plan.panel)),
        output_pitch_(odd_pitch(plan.block * plan.panel)),
        input_(correlation, plan, Transform::image, input_pitch_) {}

  Interval tiles_of(Index block) const { return even_piece(plan_.tiles, blocks_, block); }
  Interval channels_of(Index chunk) const { return piece_of(shape_.channels, plan_.chunk, chunk); }
  Interval filters_of(Index panel) const { return piece_of(shape_.filters, plan_.panel, panel); }

  Index input_floats() const { return plan_.points * input_pitch_; }
  Index filter_floats() const { return plan_.points * filter_pitch_; }
  Index output_floats() const { return plan_.points * output_pitch_; }

  /// Whether a few threads should each take some chunks of the channels. Each then reads only the
  /// points that it wrote, which matters where cores share no cache.
  bool splits_channels() const { return threads_ <= 4 && chunks_ % threads_ == 0; }
  Index chunks_together() const { return splits_channels() ? chunks_ / threads_ : chunks_; }
  /// The pair with this number, of one of `count` things and a chunk.
  std::pair<Index, Index> with_chunk(Index item, Index count) const {
    const Index together = chunks_together();
    return {item / together % count, item / together / count * together + item % together};
  }

  /// Transforms all tiles of the input, on all threads.
  void hold_input(const float* input, float* points) const {
    parallel_for(threads_, chunks_ * plan_.tiles, [&](Index item) {
      const auto [tile, chunk] = with_chunk(item, plan_.tiles);
      input_.read(input, {tile, tile + 1}, channels_of(chunk),
                  points + chunk * input_floats() + tile * input_row_, input_row_);
    });
  }

  ProductRoutines routines_ = product_routines();
  Correlation shape_;
  WinogradPlan plan_;
  int threads_;
  Index blocks_;
  Index chunks_;
  Index panels_;
  Index input_row_;
  Index input_pitch_;
  Index filter_pitch_;
  Index output_pitch_;
  TensorTiles input_;
};

/// Computes the output from the input and the filter.
class WinogradOutput final : public Winograd {
 public:
  WinogradOutput(const Correlation& correlation, const WinogradPlan& plan, int threads)
      : Winograd(correlation, plan, threads),
        filter_(correlation, plan, Transform::filter, filter_pitch_),
        output_(correlation, plan, Transform::output, output_pitch_),
        terms_(with_dense_output(correlation), plan, Transform::output, output_pitch_) {
    if (plan.holds_filter) {
      blocks_ = std::max(blocks_, std::min(round_up(blocks_, threads_), plan.tiles / tile_rows));
      return;
    }
    if (splits_channels()) {
      parts_ = threads_;
      return;
    }
    // Each block transforms the filter again, and each part of the channels the output.
    blocks_ = std::max<Index>(std::min(threads_ / panels_, plan.tiles / least_block), 1);
    parts_ = std::clamp<Index>(threads_ / (blocks_ * panels_), 1, chunks_);
  }

  Index workspace_bytes() const override {
    return (held_floats() + threads_ * own_floats() + parts_ * term_floats()) *
           Index{sizeof(float)};
  }
  double busy_threads() const override { return busy_with(parts_ * blocks_ * panels_, threads_); }

  void run(const Addresses& at) override {
    const auto* input = at.operand<float>(shape_.input_operand);
    const auto* filter = at.operand<float>(shape_.other_operand);
    auto* held = reinterpret_cast<float*>(at.workspace);
    plan_.holds_filter ? hold_filter(filter, held) : hold_input(input, held);
    float* terms = held + held_floats() + threads_ * own_floats();
    on_threads(threads_, [&](int thread) {
      float* sums = held + held_floats() + thread * own_floats();
      float* streamed = sums + output_floats();
      const Interval items = even_piece(parts_ * blocks_ * panels_, threads_, thread);
      for (Index item = items.begin; item < items.end; ++item) {
        const Index part = item / panels_ / blocks_;
        const Interval tiles = tiles_of(item / panels_ % blocks_);
        const Index panel = item % panels_;
        if (plan_.holds_filter) {
          if (panel == 0 || item == items.begin) {
            input_.read(input, tiles, channels_of(0), streamed, input_row_);
          }
          multiply(tiles, 0, panel, false, streamed, held + panel * filter_floats(), sums);
        } else {
          const Interval chunks = even_piece(chunks_, parts_, part);
          for (Index chunk = chunks.begin; chunk < chunks.end; ++chunk) {
            filter_.read(filter, channels_of(chunk), filters_of(panel), streamed);
            multiply(tiles, chunk, panel, chunk > chunks.begin,
                     held + chunk * input_floats() + tiles.begin * input_row_, streamed, sums);
          }
        }
        (parts_ > 1 ? terms_ : output_)
            .write(sums, plan_.panel, tiles, filters_of(panel),
                   parts_ > 1 ? terms + part * term_floats() : at.result<float>());
      }
    });
    if (parts_ > 1) add_parts(terms, at.result<float>());
  }

 private:
  static constexpr Index least_block = 2 * tile_rows;

  static Correlation with_dense_output(Correlation shape) {
    Index stride = shape.filters;
    for (int axis = max_spatial_axes - 1; axis >= 0; --axis)
      shape.output.spatial[axis] = std::exchange(stride, stride * shape.volume[axis].outputs);
    shape.output.sample = stride;
    return shape;
  }

  Index term_floats() const {
    return parts_ > 1 ? round_up(shape_.positions() * shape_.filters, line_floats) : 0;
  }

  void add_parts(float* terms, float* output) const {
    const auto& [depth, height, width] = shape_.volume;
    const Index size = width.outputs * shape_.filters;
    parallel_for(threads_, shape_.samples * depth.outputs * height.outputs, [&](Index row) {
      float* sums = terms + row * size;
      add_terms(1, sums + term_floats(), parts_ - 1, term_floats(),
                {sums, static_cast<std::size_t>(size)});
      const Index plane = row / height.outputs;
      block_routines<float>().copy_rows(
          sums, shape_.filters,
          output + shape_.output.at(plane / depth.outputs, plane % depth.outputs,
                                    row % height.outputs, 0),
          shape_.output.spatial[2], width.outputs, shape_.filters);
    });
  }

  Index held_floats() const {
    return plan_.holds_filter ? panels_ * filter_floats() : chunks_ * input_floats();
  }
  Index own_floats() const {
    return output_floats() + (plan_.holds_filter ? input_floats() : filter_floats());
  }

  void hold_filter(const float* filter, float* points) const {
    const Index groups = ceil_div(shape_.channels, line_floats);
    parallel_for(threads_, panels_ * groups, [&](Index item) {
      const Interval channels = piece_of(shape_.channels, line_floats, item % groups);
      filter_.read(filter, channels, filters_of(item / groups),
                   points + item / groups * filter_floats() + channels.begin * plan_.panel);
    });
  }

  void multiply(Interval tiles, Index chunk, Index panel, bool accumulate, const float* input,
                const float* filter, float* sums) const {
    routines_.multiply(
        {.rows = tiles.size(),
         .columns = round_up(filters_of(panel).size(), std::max<Index>(routines_.lanes, 8)),
         .depth = channels_of(chunk).size(),
         .a = {input_row_, 1},
         .b_row = plan_.panel,
         .c_row = plan_.panel,
         .accumulate = accumulate,
         .repeats = plan_.points,
         .steps = {input_pitch_, filter_pitch_, output_pitch_}},
        input, filter, sums);
  }

  FilterTiles filter_;
  TensorTiles output_;
  /// With more threads than panels, each sums over a part of the channels, into a tensor of its
  /// own.
  Index parts_ = 1;
  TensorTiles terms_;
};

/// Computes the filter's gradient from the input and the output's gradient.
class WinogradFilter final : public Winograd {
 public:
  WinogradFilter(const Correlation& correlation, const WinogradPlan& plan, int threads)
      : Winograd(correlation, plan, threads),
        output_(correlation, plan, Transform::output_gradient, output_pitch_),
        filter_(correlation, plan, Transform::filter_gradient, filter_pitch_) {
    if (!plan.holds_filter) return;
    parts_ = std::clamp<Index>(plan.tiles / least_tiles, 1, threads_);
    strips_ = std::min(threads_ / parts_, panels_);
    threads_ = static_cast<int>(parts_ * strips_);
  }

  double busy_threads() const override {
    return plan_.holds_filter
               ? static_cast<double>(parts_) * busy_with(panels_, static_cast<int>(strips_))
               : busy_with(panels_ * chunks_, threads_);
  }

  Index workspace_bytes() const override {
    return (shared_floats() + threads_ * own_floats()) * Index{sizeof(float)};
  }

  void run(const Addresses& at) override {
    plan_.holds_filter ? stream_tiles(at) : stream_filter(at);
  }

 private:
  /// The inverse transform amplifies rounding error, so sums are flushed after this many blocks.
  static constexpr Index blocks_per_sum = 64;
  /// A thread's inverse transforms take about as long as its products over this many tiles.
  static constexpr Index least_tiles = 16;

  Index entries() const { return shape_.channels * shape_.filters * shape_.taps(); }
  Index total_pitch() const { return round_up(entries(), line_floats); }
  Index shared_floats() const {
    return plan_.holds_filter ? (parts_ - 1) * total_pitch() : chunks_ * input_floats();
  }
  Index own_floats() const {
    return output_floats() + (plan_.holds_filter
                                  ? input_floats() + ceil_div(panels_, strips_) * filter_floats()
                                  : filter_floats());
  }
  float* own_part(const Addresses& at, int thread) const {
    return reinterpret_cast<float*>(at.workspace) + shared_floats() + thread * own_floats();
  }

  /// Each thread sums over a part of the tiles, for a strip of panels.
  void stream_tiles(const Addresses& at) const {
    auto* others = reinterpret_cast<float*>(at.workspace);
    on_threads(threads_, [&](int thread) {
      float* output = own_part(at, thread);
      float* input = output + output_floats();
      const Index part = thread / strips_;
      float* total = part == 0 ? at.result<float>() : others + (part - 1) * total_pitch();
      const Interval own = even_piece(plan_.tiles, parts_, part);
      const Interval panels = even_piece(panels_, strips_, thread % strips_);
      const Index blocks = ceil_div(own.size(), plan_.block);
      for (Index block = 0; block < blocks; ++block) {
        const Interval share = even_piece(own.size(), blocks, block);
        const Interval tiles = {own.begin + share.begin, own.begin + share.end};
        input_.read(at.operand<float>(0), tiles, channels_of(0), input, input_row_);
        for (Index panel = panels.begin; panel < panels.end; ++panel) {
          float* sums = input + input_floats() + (panel - panels.begin) * filter_floats();
          output_.read(at.operand<float>(1), tiles, filters_of(panel), output, plan_.panel);
          multiply(tiles, 0, panel, block % blocks_per_sum > 0, input, output, sums);
          if ((block + 1) % blocks_per_sum == 0 || block + 1 == blocks) {
            filter_.write(sums, channels_of(0), filters_of(panel), block >= blocks_per_sum, total);
          }
        }
      }
    });
    add_terms(threads_, others, parts_ - 1, total_pitch(),
              {at.result<float>(), static_cast<std::size_t>(entries())});
  }

  /// Each thread computes its own part of the filter.
  void stream_filter(const Addresses& at) const {
    auto* input = reinterpret_cast<float*>(at.workspace);
    hold_input(at.operand<float>(0), input);
    on_threads(threads_, [&](int thread) {
      float* output = own_part(at, thread);
      float* sums = output + output_floats();
      const Interval items = even_piece(panels_ * chunks_, threads_, thread);
      for (Index item = items.begin; item < items.end; ++item) {
        const auto [panel, chunk] = with_chunk(item, panels_);
        if (item % chunks_together() == 0 || item == items.begin) {
          output_.read(at.operand<float>(1), tiles_of(0), filters_of(panel), output, plan_.panel);
        }
        multiply(tiles_of(0), chunk, panel, false, input + chunk * input_floats(), output, sums);
        filter_.write(sums, channels_of(chunk), filters_of(panel), false, at.result<float>());
      }
    });
  }

  void multiply(Interval tiles, Index chunk, Index panel, bool accumulate, const float* input,
                const float* output, float* sums) const {
    routines_.multiply(
        {.rows = channels_of(chunk).size(),
         .columns = round_up(filters_of(panel).size(), std::max<Index>(routines_.lanes, 8)),
         .depth = tiles.size(),
         .a = {1, input_row_},
         .b_row = plan_.panel,
         .c_row = plan_.panel,
         .accumulate = accumulate,
         .repeats = plan_.points,
         .steps = {input_pitch_, output_pitch_, filter_pitch_}},
        input, output, sums);
  }

  TensorTiles output_;
  FilterTiles filter_;
  Index parts_ = 1;
  Index strips_ = 1;
};

}  // namespace

std::unique_ptr<Kernel> make_winograd(const Correlation& correlation, const WinogradPlan& plan,
                                      bool computes_filter, int threads) {
  if (computes_filter) return std::make_unique<WinogradFilter>(correlation, plan, threads);
  return std::make_unique<WinogradOutput>(correlation, plan, threads);
}

}  // namespace tilewise::cpu
