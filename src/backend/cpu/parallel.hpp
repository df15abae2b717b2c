#pragma once

#include <omp.h>

#include <atomic>
#include <span>

#include "geometry/box.hpp"

namespace tilewise::cpu {

/// All threads, or fewer if `work` operations are too few to pay for waking them.
inline int threads_for(Index work, int available) {
  return static_cast<int>(std::clamp<Index>(work / 12'000, 1, available));
}

/// How many threads these equal tasks keep busy, on average.
inline double busy_with(Index tasks, int threads) {
  return tasks == 0 ? 1
                    : static_cast<double>(tasks) / static_cast<double>(ceil_div(tasks, threads));
}

/// Calls `body(thread)` once for each of [0, threads).
template <class Body> void on_threads(int threads, const Body& body) {
  if (threads == 1) {
    body(0);
    return;
  }
  // GNU's OpenMP would end the threads that a smaller team leaves out, and start them again later.
#pragma omp parallel for num_threads(std::max(threads, omp_get_max_threads())) schedule(static, 1)
  for (int thread = 0; thread < threads; ++thread) body(thread);
}

/// Calls `body(item, thread)`, or just `body(item)`, for each of [0, items). Each thread takes one
/// contiguous range.
template <class Body> void parallel_for(int threads, Index items, const Body& body) {
  on_threads(threads, [&](int thread) {
    const Interval share = even_piece(items, threads, thread);
    for (Index item = share.begin; item < share.end; ++item) {
      if constexpr (std::is_invocable_v<Body, Index>) {
        body(item);
      } else {
        body(item, thread);
      }
    }
  });
}

/// Calls `body(item, thread)` for each of [0, items), on whichever thread is free. No result may
/// depend on which that is.
template <class Body> void dynamic_for(int threads, Index items, const Body& body) {
  std::atomic<Index> next = threads;
  on_threads(threads, [&](int thread) {
    for (Index item = thread; item < items; item = next++) body(item, thread);
  });
}

/// Adds `count` arrays that lie `pitch` apart to `total`, in order.
inline void add_terms(int available, const float* terms, Index count, Index pitch,
                      std::span<float> total) {
  const int threads = threads_for(count * std::ssize(total), available);
  on_threads(threads, [&](int thread) {
    const Interval part = even_piece(std::ssize(total), threads, thread);
    for (Index term = 0; term < count; ++term) {
#pragma omp simd
      for (Index i = part.begin; i < part.end; ++i) total[i] += terms[term * pitch + i];
    }
  });
}

}  // namespace tilewise::cpu
