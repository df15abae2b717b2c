#include <hwy/cache_control.h>

#include "backend/cpu/conv/algorithms.hpp"
#include "backend/cpu/conv/padded_rows.hpp"
#include "backend/cpu/parallel.hpp"
#include "backend/cpu/simd/products.hpp"

namespace tilewise::cpu {
namespace {

/// Computes the output as matrix products with the rows of a padded band. With channels last, the
/// taps along the width times all channels form one contiguous reduction, which stays long even
/// with 1 or 3 channels.
class DirectOutput final : public Kernel {
 public:
  DirectOutput(const Correlation& correlation, int threads)
      : shape_(correlation),
        threads_(threads_for(static_cast<Index>(correlation.operations()) / 8, threads)),
        bands_(correlation, threads_),
        pitch_(round_up(correlation.filters, routines_.lanes)) {}

  Index workspace_bytes() const override {
    return (filter_floats() + threads_ * bands_.floats()) * Index{sizeof(float)};
  }

  double busy_threads() const override { return busy_with(bands_.count(), threads_); }

  void run(const Addresses& at) override {
    auto* filter = reinterpret_cast<float*>(at.workspace);
    pack_filter(at.operand<float>(shape_.other_operand), filter);
    on_threads(threads_, [&](int thread) {
      float* rows = filter + filter_floats() + thread * bands_.floats();
      const Interval own = even_piece(bands_.count(), threads_, thread);
      for (Index number = own.begin; number < own.end; ++number) {
        const Band band = bands_.copy(number, at.operand<float>(shape_.input_operand), rows);
        routines_.multiply({.rows = band.widths.size(),
                            .columns = shape_.filters,
                            .depth = bands_.run_length(),
                            .a = {bands_.width_step(), 1},
                            .b_row = pitch_,
                            .c_row = shape_.output.spatial[2],
                            .runs = bands_.runs(),
                            .repeats = band.heights.size(),
                            .steps = {bands_.height_step(), 0, shape_.output.spatial[1]}},
                           rows, filter, at.result<float>() + band.offset_in(shape_.output));
      }
    });
  }

 private:
  Index filter_floats() const { return round_up(shape_.taps() * shape_.channels * pitch_, 16); }

  /// Packs the filter as taps x channels x filters.
  void pack_filter(const float* filter, float* packed) const {
    const Index taps = shape_.taps();
    parallel_for(threads_for(filter_floats(), threads_), taps, [&](Index tap) {
      for (Index channel = 0; channel < shape_.channels; ++channel) {
        const float* source =
            filter + channel * shape_.channel_stride + (shape_.is_mirrored ? taps - 1 - tap : tap);
        float* row = packed + (tap * shape_.channels + channel) * pitch_;
        for (Index i = 0; i < shape_.filters; ++i) row[i] = source[i * shape_.filter_stride];
        std::fill(row + shape_.filters, row + pitch_, 0.0F);
      }
    });
  }

  ProductRoutines routines_ = product_routines();
  Correlation shape_;
  int threads_;
  PaddedBands bands_;
  Index pitch_;
};

}  // namespace

std::unique_ptr<Kernel> make_direct_conv(const Correlation& correlation, int threads) {
  return std::make_unique<DirectOutput>(correlation, threads);
}

}  // namespace tilewise::cpu
