// Attention and its gradients, with no scores in memory. Part of the prelude.
//
// A warp owns 16 rows, and holds them in registers in the layout of the tensor cores' m16n8k16
// product. A block streams the other side through shared memory, a tile at a time. Each result has
// a pass of its own, so that no sum needs atomics.

#if __CUDA_ARCH__ >= 800
#define TW_HAS_TENSOR_CORES 1

template <bool Transposes> TW_INLINE void load_matrices(unsigned (&own)[2], const void* row) {
  const auto address = static_cast<unsigned>(__cvta_generic_to_shared(row));
  if constexpr (Transposes) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                 : "=r"(own[0]), "=r"(own[1])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                 : "=r"(own[0]), "=r"(own[1])
                 : "r"(address)
                 : "memory");
  }
}

#define TW_MMA(type)                                                                  \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

template <bool IsHalf>
TW_INLINE void multiply_matrices(float (&c)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
  if constexpr (IsHalf) {
    TW_MMA("f16");
  } else {
    TW_MMA("bf16");
  }
}
#endif

/// A thread's place in each tile of 16 by 8: entry `i` of its 4 is in this row and column.
TW_INLINE int tile_row(int i) { return threadIdx.x % 32 / 4 + i / 2 * 8; }
TW_INLINE int tile_column(int i) { return threadIdx.x % 4 * 2 + i % 2; }

/// A thread's part of a left factor of 16 by 16, from two tiles side by side. `multiply` adds its
/// product with a right factor in shared memory. That has a row for each column of the result, or
/// if it is `Transposed`, for each term of the sums.
template <class Factor> struct Fragment {
  TW_INLINE void set(const float (&left)[4], const float (&right)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      entries[i] = left[i];
      entries[4 + i] = right[i];
    }
  }

  template <bool Transposed, int Pitch, int Tiles>
  TW_INLINE void multiply(float (&sums)[Tiles][4], const Factor* right) const {
#pragma unroll
    for (int k = 0; k < 16; ++k) {
      const int holder = threadIdx.x % 32 / 4 * 4 + k % 8 / 2;
      const float upper = __shfl_sync(0xFFFFFFFF, entries[k / 8 * 4 + k % 2], holder);
      const float lower = __shfl_sync(0xFFFFFFFF, entries[k / 8 * 4 + k % 2 + 2], holder);
#pragma unroll
      for (int n = 0; n < 2 * Tiles; ++n) {
        const int column = n / 2 * 8 + tile_column(n);
        const float factor = decoded(right[Transposed ? k * Pitch + column : column * Pitch + k]);
        sums[n / 2][n % 2] = fma(upper, factor, sums[n / 2][n % 2]);
        sums[n / 2][n % 2 + 2] = fma(lower, factor, sums[n / 2][n % 2 + 2]);
      }
    }
  }

  float entries[8];
};

#ifdef TW_HAS_TENSOR_CORES
template <class Factor, bool IsHalf> struct NarrowFragment {
  TW_INLINE void set(const float (&left)[4], const float (&right)[4]) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      words[i] = encoded_pair(Factor(), left[2 * i], left[2 * i + 1]);
      words[2 + i] = encoded_pair(Factor(), right[2 * i], right[2 * i + 1]);
    }
  }

  template <bool Transposed, int Pitch, int Tiles>
  TW_INLINE void multiply(float (&sums)[Tiles][4], const Factor* right) const {
    const int lane = threadIdx.x % 16;
    right += Transposed ? lane * Pitch : lane % 8 * Pitch + lane / 8 * 8;
#pragma unroll
    for (int n = 0; n < Tiles; ++n) {
      unsigned factors[2];
      load_matrices<Transposed>(factors, right + 8 * n * (Transposed ? 1 : Pitch));
      multiply_matrices<IsHalf>(sums[n], words, factors);
    }
  }

  unsigned words[4];
};

template <> struct Fragment<Half> : NarrowFragment<Half, true> {};
template <> struct Fragment<BFloat> : NarrowFragment<BFloat, false> {};
#endif

/// Contiguous rows in global memory, which are aligned for packs of `Count` entries.
template <class Stored, int Rows, int Width, Index RowStride, int Count> struct Matrix {
  static constexpr int rows = Rows;
  /// Products pad the rows with zeros, to this many fragments.
  static constexpr int fragments = (Width + 15) / 16;
  /// In shared memory. The 16 further bytes avoid bank conflicts.
  template <class Factor> static constexpr int pitch = 16 * fragments + 16 / sizeof(Factor);

  template <class Factor> TW_INLINE Fragment<Factor> fragment(int f, int first_row) const {
    float tiles[2][4];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int row = first_row + tile_row(i % 4);
      const int column = 16 * f + i / 4 * 8 + tile_column(i);
      tiles[i / 4][i % 4] = row < Rows && column < Width ? decoded(*entry(row, column)) : 0;
    }
    Fragment<Factor> result;
    result.set(tiles[0], tiles[1]);
    return result;
  }

  /// The whole block copies `Tile` rows to shared memory.
  template <int Tile, class Factor> TW_INLINE void stage(Factor* shared, int first_row) const {
    constexpr int packs = 16 * fragments / Count;
    for (int item = threadIdx.x; item < Tile * packs; item += block_threads) {
      const int row = item / packs;
      const int column = item % packs * Count;
      float numbers[Count] = {};
      if (first_row + row < Rows && column < Width)
        load<Stored, packed>(numbers, first, (first_row + row) * RowStride + column);
      store<Factor, packed>(numbers, reinterpret_cast<char*>(shared), row * pitch<Factor> + column);
    }
  }

  TW_INLINE void write(const float (&sums)[2 * fragments][4], const float (&scales)[2],
                       int first_row) const {
#pragma unroll
    for (int n = 0; n < 2 * fragments; ++n) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int row = first_row + tile_row(i);
        const int column = 8 * n + tile_column(i);
        if (row < Rows && column < Width) encode(*entry(row, column), sums[n][i] * scales[i / 2]);
      }
    }
  }

  TW_INLINE Stored* entry(int row, int column) const {
    return reinterpret_cast<Stored*>(first) + row * RowStride + column;
  }

  char* first;
};

/// A warp's rows of a matrix. They stay in registers, unless they would take more than 32 of each
/// thread's and so make the kernel spill.
template <class Factor, class M> struct OwnRows {
  static constexpr bool is_held = M::fragments * sizeof(Fragment<Factor>) <= 128;

  TW_INLINE OwnRows(M whole, int first) : matrix(whole), first_row(first) {
    if constexpr (is_held) {
#pragma unroll
      for (int f = 0; f < M::fragments; ++f) held[f] = matrix.template fragment<Factor>(f, first);
    }
  }

  /// Adds their dot products with the rows of a staged tile.
  template <int Pitch, int Tiles>
  TW_INLINE void add_dot_products(float (&sums)[Tiles][4], const Factor* staged) const {
    if constexpr (is_held) {
#pragma unroll
      for (int f = 0; f < M::fragments; ++f)
        held[f].template multiply<false, Pitch>(sums, staged + 16 * f);
    } else {
#pragma unroll 1
      for (int f = 0; f < M::fragments; ++f) {
        const auto part = matrix.template fragment<Factor>(f, first_row);
        part.template multiply<false, Pitch>(sums, staged + 16 * f);
      }
    }
  }

  M matrix;
  int first_row;
  Fragment<Factor> held[M::fragments];
};

/// Adds the rows of a staged tile, with a weight for each pair of rows.
template <int Pitch, class Factor, int Count, int Tiles>
TW_INLINE void add_weighted_rows(float (&sums)[Count][4], const float (&weights)[Tiles][4],
                                 const Factor* staged) {
#pragma unroll
  for (int n = 0; n < Tiles; n += 2) {
    Fragment<Factor> left;
    left.set(weights[n], weights[n + 1]);
    left.template multiply<true, Pitch>(sums, staged + 8 * n * Pitch);
  }
}

/// Over the 4 threads that share a row.
template <class Fold> TW_INLINE float along_row(float own) {
  own = Fold::of(own, __shfl_xor_sync(0xFFFFFFFF, own, 1));
  return Fold::of(own, __shfl_xor_sync(0xFFFFFFFF, own, 2));
}

template <class Factor> TW_INLINE float power_of(float x) {
  return sizeof(Factor) == 2 ? __expf(x) : exp(x);
}

/// A modified score, and the last modifier that replaced it, or -1.
struct Score {
  float value;
  int last_fill;
};

/// What the backward pass knows of a query.
struct QueryState {
  float greatest;
  float reciprocal;
  float output_product;
};

// In both functions, a block takes the rows from `first` on, and streams the rows [begin, end) of
// the other side. `modify(score, query, key)` gives a `Score`, and `kept(query, key)` the dropout's
// factor.

/// `finish(query, greatest, reciprocal)` stores a query's statistics.
template <class Factor, int Tile, class Q, class K, class V, class Y, class Modify, class Kept,
          class Finish>
TW_INLINE void attend(char* pool, int first, int end, Q queries, K keys, V values, Y output,
                      Modify modify, Kept kept, Finish finish) {
  constexpr int key_pitch = K::template pitch<Factor>;
  Factor* const staged_keys = reinterpret_cast<Factor*>(pool);
  Factor* const staged_values = staged_keys + Tile * key_pitch;
  first += threadIdx.x / 32 * 16;
  const OwnRows<Factor, Q> rows(queries, first);
  float sums[2 * Y::fragments][4] = {};
  float greatest[2] = {float(-HUGE_VAL), float(-HUGE_VAL)};
  float totals[2] = {};
#pragma unroll 1
  for (int start = 0; start < end; start += Tile) {
    __syncthreads();
    keys.template stage<Tile>(staged_keys, start);
    values.template stage<Tile>(staged_values, start);
    __syncthreads();
    float scores[Tile / 8][4] = {};
    rows.template add_dot_products<key_pitch>(scores, staged_keys);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int query = first + tile_row(2 * half);
      float next = greatest[half];
#pragma unroll
      for (int n = 0; n < Tile / 4; ++n) {
        const int key = start + n / 2 * 8 + tile_column(n);
        float& score = scores[n / 2][2 * half + n % 2];
        score =
            query < Q::rows && key < K::rows ? modify(score, query, key).value : float(-HUGE_VAL);
        next = Greatest::of(next, score);
      }
      next = along_row<Greatest>(next);
      const float shift = next == float(-HUGE_VAL) ? 0 : next;
      const float scale = power_of<Factor>(greatest[half] - shift);
      greatest[half] = next;
      totals[half] *= scale;
#pragma unroll
      for (int n = 0; n < 4 * Y::fragments; ++n) sums[n / 2][2 * half + n % 2] *= scale;
#pragma unroll
      for (int n = 0; n < Tile / 4; ++n) {
        float& score = scores[n / 2][2 * half + n % 2];
        score = power_of<Factor>(score - shift);
        totals[half] += score;
        score *= kept(query, start + n / 2 * 8 + tile_column(n));
      }
    }
    add_weighted_rows<V::template pitch<Factor>>(sums, scores, staged_values);
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    totals[half] = 1 / along_row<Sum>(totals[half]);
    const int query = first + tile_row(2 * half);
    if (query < Q::rows && threadIdx.x % 4 == 0) finish(query, greatest[half], totals[half]);
  }
  output.write(sums, totals, first);
}

enum class Gradient { queries, keys, values };

/// For the queries' gradient, the own matrices are the queries and the output's gradient, and the
/// streamed ones the keys and the values. Otherwise it is the reverse. `state_of(query)` gives a
/// `QueryState`, and `on_slope(query, key, score, slope)` gets the gradient of each score.
template <Gradient Of, class Factor, int Tile, class A, class B, class C, class D, class Y,
          class Modify, class Kept, class StateOf, class OnSlope>
TW_INLINE void attend_backward(char* pool, int first, int begin, int end, A own, B own_second,
                               C streamed, D streamed_second, Y gradient, Modify modify, Kept kept,
                               StateOf state_of, OnSlope on_slope) {
  constexpr int pitch = C::template pitch<Factor>;
  constexpr int second_pitch = D::template pitch<Factor>;
  Factor* const staged = reinterpret_cast<Factor*>(pool);
  Factor* const staged_second = staged + Tile * pitch;
  first += threadIdx.x / 32 * 16;
  const OwnRows<Factor, A> rows(own, first);
  const OwnRows<Factor, B> second_rows(own_second, first);
  float sums[2 * Y::fragments][4] = {};
#pragma unroll 1
  for (int start = begin; start < end; start += Tile) {
    __syncthreads();
    streamed.template stage<Tile>(staged, start);
    streamed_second.template stage<Tile>(staged_second, start);
    __syncthreads();
    float weights[Tile / 8][4] = {};
    float slopes[Tile / 8][4] = {};
    rows.template add_dot_products<pitch>(weights, staged);
    if constexpr (Of != Gradient::values)
      second_rows.template add_dot_products<second_pitch>(slopes, staged_second);
#pragma unroll
    for (int n = 0; n < Tile / 2; ++n) {
      const int row = first + tile_row(n % 4);
      const int column = start + n / 4 * 8 + tile_column(n);
      float weight = 0;
      if (row < A::rows && column < C::rows) {
        const int query = Of == Gradient::queries ? row : column;
        const int key = Of == Gradient::queries ? column : row;
        const Score score = modify(weights[n / 4][n % 4], query, key);
        const QueryState state = state_of(query);
        const float probability = power_of<Factor>(score.value - state.greatest) * state.reciprocal;
        const float factor = kept(query, key);
        const float slope = probability * (factor * slopes[n / 4][n % 4] - state.output_product);
        if constexpr (Of == Gradient::queries) on_slope(query, key, score, slope);
        weight = Of == Gradient::values ? probability * factor : (score.last_fill < 0 ? slope : 0);
      }
      weights[n / 4][n % 4] = weight;
    }
    if constexpr (Of == Gradient::values) {
      add_weighted_rows<second_pitch>(sums, weights, staged_second);
    } else {
      add_weighted_rows<pitch>(sums, weights, staged);
    }
  }
  const float ones[2] = {1, 1};
  gradient.write(sums, ones, first);
}
