#include "backend/cpu/kernels.hpp"
#include "backend/cpu/parallel.hpp"
#include "backend/cpu/simd/pool_rows.hpp"

namespace tilewise::cpu {
namespace {

/// The outputs whose windows overlap `inputs`.
Interval readers_of(const SpatialAxis& axis, Interval inputs) {
  const auto [size, stride, pad, dilation] = axis.window;
  const Index first = ceil_div(std::max<Index>(inputs.begin + pad - size + 1, 0), stride);
  return {first, std::min(ceil_div(inputs.end + pad, stride), axis.outputs)};
}

template <class T> class PoolKernel final : public Kernel {
 public:
  PoolKernel(const Call& call, int threads) : adjoint_(op_of<Pool>(call).adjoint) {
    const auto& op = op_of<Pool>(call);
    const Layout& image = adjoint_ ? call.results[0] : call.operands[0];
    const Layout& output = adjoint_ ? call.operands[0] : call.results[0];
    pool_ = {op.mode,
             image.box[1].size(),
             local_volume(op.windows, image.box, output.box),
             VolumeStrides(call.operands.back()),
             VolumeStrides(output),
             VolumeStrides(image)};
    pool_.is_tiling = std::ranges::all_of(pool_.volume, [](const SpatialAxis& axis) {
      return axis.window.size == axis.window.stride &&
             axis.window.reach({0, axis.outputs}) == Interval{0, axis.inputs};
    });
    for (const SpatialAxis& axis : pool_.volume) taps_ *= std::min(axis.window.size, axis.inputs);
    taps_ = round_up(taps_, memory_alignment);
    samples_ = image.box[0].size();
    threads_ = threads_for(volume(image.box), threads);
  }

  Index workspace_bytes() const override { return threads_ * taps_ * Index{sizeof(PoolTap)}; }

  double busy_threads() const override {
    return busy_with(adjoint_ ? samples_ * slabs(0) * slabs(1)
                              : samples_ * pool_.volume[0].outputs * pool_.volume[1].outputs,
                     threads_);
  }

  void run(const Addresses& at) override { adjoint_ ? run_adjoint(at) : run_forward(at); }

 private:
  static Index thickness(const Window& window) {
    return window.size <= window.stride && window.pad == 0 ? window.stride : 8 * window.size;
  }
  Index slabs(int axis) const {
    return ceil_div(pool_.volume[axis].inputs, thickness(pool_.volume[axis].window));
  }

  PoolTap* taps_of(const Addresses& at, int thread) const {
    return reinterpret_cast<PoolTap*>(at.workspace) + thread * taps_;
  }

  void run_forward(const Addresses& at) const {
    const Index depths = pool_.volume[0].outputs;
    const Index heights = pool_.volume[1].outputs;
    parallel_for(threads_, samples_ * depths * heights, [&](Index row, int thread) {
      routines_.forward(pool_, {row / heights / depths, row / heights % depths, row % heights},
                        taps_of(at, thread), at.operand<T>(), at.result<T>());
    });
  }

  /// One thread clears and fills each slab of `dx` while it is in cache. Windows that straddle
  /// slabs are recomputed for each slab, so slabs are thicker where windows overlap.
  void run_adjoint(const Addresses& at) const {
    const SpatialAxis& depth = pool_.volume[0];
    const SpatialAxis& height = pool_.volume[1];
    const Index slab_depth = thickness(depth.window);
    const Index slab_height = thickness(height.window);
    const Index down = slabs(0);
    const Index across = slabs(1);
    parallel_for(threads_, samples_ * down * across, [&](Index slab, int thread) {
      const Index sample = slab / across / down;
      const Index d0 = slab / across % down * slab_depth;
      const Index h0 = slab % across * slab_height;
      const Interval depths{d0, std::min(d0 + slab_depth, depth.inputs)};
      const Interval heights{h0, std::min(h0 + slab_height, height.inputs)};
      if (!pool_.is_tiling) clear(at.result<T>(), sample, depths, heights);
      const Interval ds = readers_of(depth, depths);
      const Interval hs = readers_of(height, heights);
      for (Index d = ds.begin; d < ds.end; ++d) {
        for (Index h = hs.begin; h < hs.end; ++h) {
          routines_.adjoint(pool_, {sample, d, h}, depths, heights, taps_of(at, thread),
                            at.operand<T>(count_of(at.operands) - 1), at.operand<T>(),
                            at.result<T>());
        }
      }
    });
  }

  void clear(T* dx, Index sample, Interval depths, Interval heights) const {
    const Index width = pool_.volume[2].inputs;
    const Index run = pool_.dx.spatial[2] == pool_.channels ? width : 1;
    for (Index d = depths.begin; d < depths.end; ++d) {
      for (Index h = heights.begin; h < heights.end; ++h) {
        for (Index w = 0; w < width; w += run) {
          std::fill_n(dx + pool_.dx.at(sample, d, h, w), run * pool_.channels, T{0});
        }
      }
    }
  }

  bool adjoint_;
  PoolGeometry pool_;
  Index samples_;
  /// The capacity of each thread's tap buffer.
  Index taps_ = 1;
  int threads_;
  PoolRoutines<T> routines_ = pool_routines<T>();
};

}  // namespace

std::unique_ptr<Kernel> make_pool(const Call& call, int threads) {
  return make_typed<PoolKernel>(call, threads);
}

}  // namespace tilewise::cpu
