// The prelude of every generated kernel. It is compiled at run time, without the toolkit's headers,
// and all its functions are device functions.

#define TW_INLINE __forceinline__

using Index = long long;

struct Half {
  unsigned short bits;
};

struct BFloat {
  unsigned short bits;
};

// A host build supplies its own definitions of these.
#ifdef __CUDA_ARCH__
#define HUGE_VAL __longlong_as_double(0x7FF0000000000000LL)
#define NAN __longlong_as_double(0x7FF8000000000000LL)

TW_INLINE float half_to_float(unsigned short bits) {
  float number;
  asm("cvt.f32.f16 %0, %1;" : "=f"(number) : "h"(bits));
  return number;
}

TW_INLINE unsigned short float_to_half(float number) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(number));
  return bits;
}
#endif

#include "scalar/integers.inc"

template <class V> TW_INLINE V choose(bool condition, V a, V b) { return condition ? a : b; }
template <class V> TW_INLINE V epsilon() { return V(sizeof(V) == 4 ? 0x1p-23 : 0x1p-52); }

template <class Stored> TW_INLINE Stored decoded(Stored entry) { return entry; }
TW_INLINE float decoded(Half entry) { return half_to_float(entry.bits); }
TW_INLINE float decoded(BFloat entry) { return __uint_as_float(unsigned{entry.bits} << 16); }

template <class Stored, class T> TW_INLINE void encode(Stored& entry, T number) {
  entry = converted<Stored>(number);
}

template <class T> TW_INLINE void encode(Half& entry, T number) {
  entry.bits = float_to_half(static_cast<float>(number));
}

/// The bits of two narrow numbers, the first in the lower half. They round to the nearest, and ties
/// to even.
TW_INLINE unsigned encoded_pair(Half, float low, float high) {
  return float_to_half(low) | unsigned{float_to_half(high)} << 16;
}

TW_INLINE unsigned encoded_pair(BFloat, float low, float high) {
#if __CUDA_ARCH__ >= 800
  unsigned bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
#else
  const auto narrowed = [](float number) {
    const unsigned bits = __float_as_uint(number);
    return number == number ? (bits + 0x7FFF + (bits >> 16 & 1)) >> 16 : 0x7FFF;
  };
  return narrowed(low) | narrowed(high) << 16;
#endif
}

template <class T> TW_INLINE void encode(BFloat& entry, T number) {
  entry.bits = encoded_pair(entry, static_cast<float>(number), 0);
}

template <class Narrow> TW_INLINE float rounded(float number) {
  Narrow entry;
  encode(entry, number);
  return decoded(entry);
}

template <class Stored> constexpr bool is_narrow = false;
template <> constexpr bool is_narrow<Half> = true;
template <> constexpr bool is_narrow<BFloat> = true;

/// Entries for a vectorized load or store, of up to 16 bytes per instruction.
template <class Stored, int Count>
struct alignas(Count * sizeof(Stored) < 16 ? Count * sizeof(Stored) : 16) Pack {
  Stored entries[Count];
};

/// A step of `packed` means contiguous entries that are aligned for a `Pack`.
constexpr Index packed = -1;

template <class Stored, Index Step, class T, int Count, class I>
TW_INLINE void load(T (&numbers)[Count], const char* tensor, I offset) {
  const Stored* first = reinterpret_cast<const Stored*>(tensor) + offset;
  if constexpr (Step == packed) {
    const Pack<Stored, Count> pack = *reinterpret_cast<const Pack<Stored, Count>*>(first);
#pragma unroll
    for (int v = 0; v < Count; ++v) numbers[v] = static_cast<T>(decoded(pack.entries[v]));
  } else {
#pragma unroll
    for (int v = 0; v < Count; ++v) numbers[v] = static_cast<T>(decoded(first[v * Step]));
  }
}

template <class Stored, Index Step, class T, int Count, class I>
TW_INLINE void store(const T (&numbers)[Count], char* tensor, I offset) {
  Stored* first = reinterpret_cast<Stored*>(tensor) + offset;
  if constexpr (Step == packed && is_narrow<Stored> && Count % 2 == 0) {
    Pack<unsigned, Count / 2> pack;
#pragma unroll
    for (int v = 0; v < Count; v += 2)
      pack.entries[v / 2] = encoded_pair(Stored(), float(numbers[v]), float(numbers[v + 1]));
    *reinterpret_cast<Pack<unsigned, Count / 2>*>(first) = pack;
  } else if constexpr (Step == packed) {
    Pack<Stored, Count> pack;
#pragma unroll
    for (int v = 0; v < Count; ++v) encode(pack.entries[v], numbers[v]);
    *reinterpret_cast<Pack<Stored, Count>*>(first) = pack;
  } else {
#pragma unroll
    for (int v = 0; v < Count; ++v) encode(first[v * Step], numbers[v]);
  }
}

template <class T, int Count, class Number> TW_INLINE void fill(T (&numbers)[Count], Number one) {
#pragma unroll
  for (int v = 0; v < Count; ++v) numbers[v] = converted<T>(one);
}

struct Sum {
  static TW_INLINE double identity() { return 0; }
  template <class T> static TW_INLINE T of(T a, T b) { return a + b; }
  static TW_INLINE Index of(Index a, Index b) { return Index(Integer(a) + Integer(b)); }
};

/// Skips NaN.
struct Greatest {
  static TW_INLINE double identity() { return -HUGE_VAL; }
  template <class T> static TW_INLINE T of(T a, T b) { return a < b ? b : a; }
};

/// The sum of a few floats and of their squares, in double. It adds their differences from the
/// first in float, which keeps the digits and spares most GPUs their slow doubles.
struct ShiftedSums {
  TW_INLINE void add(float x) {
    if (count++ == 0) shift = x;
    sum += x - shift;
    squares = fma(x - shift, x - shift, squares);
  }
  TW_INLINE double moment1() const { return fma(double(shift), double(count), double(sum)); }
  TW_INLINE double moment2() const {
    return fma(double(shift), moment1() + double(sum), double(squares));
  }

  int count = 0;
  float shift = 0;
  float sum = 0;
  float squares = 0;
};

/// Reduces over `Lanes` threads that lie `Stride` apart, into the first of them. All threads of the
/// block must call this. `pool` must hold one number per thread.
template <class Fold, int Lanes, int Stride, class T> TW_INLINE T across_lanes(T own, char* pool) {
  constexpr int width = Lanes * Stride;
#pragma unroll
  for (int distance = Stride; distance < width && distance < 32; distance *= 2) {
    own = Fold::of(own, __shfl_xor_sync(0xFFFFFFFF, own, distance));
  }
  if constexpr (Lanes > 1 && width > 32) {
    constexpr int step = Stride > 32 ? Stride : 32;
    T* const all = reinterpret_cast<T*>(pool);
    __syncthreads();
    all[threadIdx.x] = own;
    __syncthreads();
    if (threadIdx.x % width < step) {
#pragma unroll
      for (int i = step; i < width; i += step) own = Fold::of(own, all[threadIdx.x + i]);
    }
  }
  return own;
}

/// One side of a transpose: tile rows of `Side` entries, accessed `Count` at a time.
template <class Entry, int Side, int Count, Index RowStride> struct TileSide {
  using Stored = Entry;
  static constexpr int side = Side;
  static constexpr int count = Count;
  static constexpr Index row_stride = RowStride;
};

/// Transposes a tile through shared memory, so that both tensors are accessed along their rows. An
/// odd pitch avoids bank conflicts. `across` and `down` are the entries that remain in the source's
/// rows and in the target's.
template <class T, class From, class To>
TW_INLINE void transpose_tile(const char* source, char* target, Index across, Index down,
                              char* pool) {
  constexpr int pitch = From::side | 1;
  constexpr int size = From::side * To::side;
  T* const tile = reinterpret_cast<T*>(pool);
#pragma unroll
  for (int first = 0; first < size; first += block_threads * From::count) {
    const int entry = first + static_cast<int>(threadIdx.x) * From::count;
    const int row = entry / From::side;
    const int column = entry % From::side;
    if (entry >= size || row >= down || column >= across) continue;
    T numbers[From::count];
    load<typename From::Stored, packed>(numbers, source, row * From::row_stride + column);
#pragma unroll
    for (int v = 0; v < From::count; ++v) tile[row * pitch + column + v] = numbers[v];
  }
  __syncthreads();
#pragma unroll
  for (int first = 0; first < size; first += block_threads * To::count) {
    const int entry = first + static_cast<int>(threadIdx.x) * To::count;
    const int row = entry / To::side;
    const int column = entry % To::side;
    if (entry >= size || row >= across || column >= down) continue;
    T numbers[To::count];
#pragma unroll
    for (int v = 0; v < To::count; ++v) numbers[v] = tile[(column + v) * pitch + row];
    store<typename To::Stored, packed>(numbers, target, row * To::row_stride + column);
  }
}

/// How many entries of a window lie within an axis.
template <class I> TW_INLINE I overlap(I first, I size, I extent) {
  return (first + size < extent ? first + size : extent) - (first > 0 ? first : 0);
}

#include "geometry/resampling.inc"
#include "scalar/hash.inc"
#include "scalar/order.inc"
#include "scalar/philox.inc"
#include "scalar/saves.inc"
#include "scalar/scan.inc"
// scalar/operators.inc needs the names from scalar/saves.inc.
#include "scalar/operators.inc"

// These match `RandomStream::fill`.

/// Word `word` of a block. The compiler shares the block between calls that have the same one.
TW_INLINE float uniform_in(unsigned long long key, Index step, Index block, int word) {
  const PhiloxBlock bits = philox_at(key, step, block);
  const unsigned low = word % 2 == 0 ? bits.words[0] : bits.words[1];
  const unsigned high = word % 2 == 0 ? bits.words[2] : bits.words[3];
  return (float((word < 2 ? low : high) >> 9) + 0.5F) * 0x1p-23F;
}

TW_INLINE float uniform_at(unsigned long long key, Index step, Index index) {
  return uniform_in(key, step, index >> 2, index & 3);
}

TW_INLINE double normal_at(unsigned long long key, Index step, Index index) {
  const PhiloxBlock block = philox_at(key, step, index / 4);
  const Polar point = normal_variates(index % 4 < 2 ? block.words[0] : block.words[2],
                                      index % 4 < 2 ? block.words[1] : block.words[3]);
  return point.radius * (index % 2 == 0 ? cos(point.angle) : sin(point.angle));
}

/// Merges pairs of sorted runs of `Width` indices, in lines of `Length` doubles. Each item finds
/// its position by binary search in the other run.
template <Index Length, Index Width>
TW_INLINE void merge_runs(const char* values, const char* source, char* target, Index item,
                          Index items) {
  if (item >= items) return;
  const Index place = item % Length;
  const double* const line = reinterpret_cast<const double*>(values) + (item - place);
  const double* const order = reinterpret_cast<const double*>(source) + (item - place);
  const Index own = Width == 1 ? place : Index(order[place]);
  const Index other_run = (place / Width ^ 1) * Width;
  Index low = other_run;
  for (Index high = other_run + Width < Length ? other_run + Width : Length; low < high;) {
    const Index middle = (low + high) / 2;
    const Index other = Width == 1 ? middle : Index(order[middle]);
    if (precedes(line[other], other, line[own], own)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  reinterpret_cast<double*>(target)[item - place % (2 * Width) + place % Width + low - other_run] =
      double(own);
}

/// Scans the entries [first, end) of a line, and returns their total. `total` is that of the
/// entries before them, if there are any. Without a target, it stores nothing.
template <ScanKind Kind, class Number, class V, class From, class To>
TW_INLINE V scan_run(const From* source, Index read, To* target, Index write, Index first,
                     Index end, bool continues, V total) {
  for (Index i = first; i < end; ++i) {
    const V next(decoded(source[i * read]));
    total = continues || i > first ? scan_step(Kind, total, next) : next;
    if (target != nullptr) encode(target[i * write], Number(total));
  }
  return total;
}

#include "backend/gpu/attention.inc"

template <int Count> struct Addresses {
  char* of[Count];
};
