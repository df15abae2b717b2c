#pragma once

#include "backend/cpu/volume.hpp"
#include "ops/pool.hpp"

namespace tilewise::cpu {

/// A pooling, or its adjoint, on this rank's tiles. Channels lie innermost.
struct PoolGeometry {
  PoolMode mode;
  Index channels;
  Volume volume;
  VolumeStrides x;
  /// Of `dy` in the adjoint.
  VolumeStrides y;
  VolumeStrides dx;
  /// Each input lies in exactly one window, so the adjoint need not add.
  bool is_tiling;
};

/// Where one entry of a window is, from the window's first.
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

/// `taps` is room for those of one window.
template <class T> struct PoolRoutines {
  void (*forward)(const PoolGeometry& pool, const PoolRow& row, PoolTap* taps, const T* x, T* y);
  /// Adds the row's gradients to `dx`, but only at the given input depths and heights.
  void (*adjoint)(const PoolGeometry& pool, const PoolRow& row, Interval depths, Interval heights,
                  PoolTap* taps, const T* x, const T* dy, T* dx);
};

/// For the best instruction set that this processor has.
template <class T> PoolRoutines<T> pool_routines();

}  // namespace tilewise::cpu
