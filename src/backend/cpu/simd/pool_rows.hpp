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
};

/// The outputs of one sample, depth and height.
struct PoolRow {
  Index sample;
  Index depth;
  Index height;
};

template <class T> struct PoolRoutines {
  void (*forward)(const PoolGeometry& pool, const PoolRow& row, const T* x, T* y);
  /// Adds the row's gradients to `dx`, but only at the given input depths and heights.
  void (*adjoint)(const PoolGeometry& pool, const PoolRow& row, Interval depths, Interval heights,
                  const T* x, const T* dy, T* dx);
};

/// For the best instruction set that this processor has.
template <class T> PoolRoutines<T> pool_routines();

}  // namespace tilewise::cpu
