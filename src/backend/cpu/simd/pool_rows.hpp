#pragma once

#include "backend/cpu/volume.hpp"
#include "ops/pool.hpp"

namespace tilewise::cpu {

/// A pooling, or its adjoint, on this rank's tiles. Channels are innermost.
struct PoolGeometry {
  PoolMode mode;
  Index channels;
  Volume volume;
  VolumeStrides x;
  /// The strides of `y`, or of `dy` in the adjoint.
  VolumeStrides y;
  VolumeStrides dx;
  /// True if each input lies in exactly one window, so the adjoint need not accumulate.
  bool is_tiling;
};

/// The offsets of one entry of a window, relative to the window's first entry.
struct PoolTap {
  static constexpr Index skipped = -1;

  Index x;
  Index dx;
};

/// The outputs of one sample, depth and height.
struct PoolRow {
  Index sample;
  Index depth;
  Index height;
};

/// `taps` is a scratch buffer for one window's taps.
template <class T> struct PoolRoutines {
  void (*forward)(const PoolGeometry& pool, const PoolRow& row, PoolTap* taps, const T* x, T* y);
  /// Adds the row's gradients to `dx`, but only at the given input depths and heights.
  void (*adjoint)(const PoolGeometry& pool, const PoolRow& row, Interval depths, Interval heights,
                  PoolTap* taps, const T* x, const T* dy, T* dx);
};

/// For the best instruction set that this processor has.
template <class T> PoolRoutines<T> pool_routines();

}  // namespace tilewise::cpu
