// What NVRTC gives a kernel, for the host's compiler. It has no includes, to compile quickly.

#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads, blocks)
#define __shared__ static thread_local
#define HUGE_VAL __builtin_huge_val()
#define NAN __builtin_nan("")

#define TW_MATH(name)                                            \
  template <class... Rest> float name(float x, Rest... rest) {   \
    return __builtin_##name##f(x, rest...);                      \
  }                                                              \
  template <class... Rest> double name(double x, Rest... rest) { \
    return __builtin_##name(x, rest...);                         \
  }
TW_MATH(fabs);
TW_MATH(sqrt);
TW_MATH(fma);
TW_MATH(fmod);
TW_MATH(pow);
TW_MATH(round);
TW_MATH(rint);
TW_MATH(trunc);
TW_MATH(ceil);
TW_MATH(floor);
TW_MATH(copysign);
TW_MATH(exp);
TW_MATH(expm1);
TW_MATH(log);
TW_MATH(log1p);
TW_MATH(cos);
TW_MATH(sin);
TW_MATH(tan);
TW_MATH(acos);
TW_MATH(asin);
TW_MATH(atan);
TW_MATH(cosh);
TW_MATH(sinh);
TW_MATH(tanh);
TW_MATH(acosh);
TW_MATH(asinh);
TW_MATH(atanh);
TW_MATH(erf);
TW_MATH(erfc);

template <class T> T abs(T x) { return fabs(x); }
template <class T> bool isfinite(T x) { return __builtin_isfinite(x); }

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float number) { return __builtin_bit_cast(unsigned, number); }
inline long long __double_as_longlong(double number) {
  return __builtin_bit_cast(long long, number);
}
inline float half_to_float(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short float_to_half(float number) {
  return __builtin_bit_cast(unsigned short, static_cast<_Float16>(number));
}

struct Coordinates {
  unsigned x;
};
static thread_local Coordinates threadIdx;
static thread_local Coordinates blockIdx;
static thread_local void (*emulated_barrier)();

static void __syncthreads() {
  const Coordinates own = threadIdx;
  emulated_barrier();
  threadIdx = own;
}

template <class T> static T __shfl_xor_sync(unsigned, T own, int distance) {
  static thread_local T offered[1024];
  offered[threadIdx.x] = own;
  __syncthreads();
  own = offered[threadIdx.x / 32 * 32 + (threadIdx.x ^ distance) % 32];
  __syncthreads();
  return own;
}

template <class T> static T __shfl_sync(unsigned, T own, int lane) {
  return __shfl_xor_sync(0, own, (threadIdx.x ^ lane) % 32);
}

inline float __expf(float x) { return exp(x); }

// The tensor cores' instructions, with the layouts of the PTX manual.
#define TW_HAS_TENSOR_CORES 1

/// ldmatrix.x2: lanes 0 to 15 name the rows of two matrices of 8 by 8.
template <bool Transposes> static void load_matrices(unsigned (&own)[2], const void* row) {
  static thread_local const unsigned short* rows[1024];
  if (reinterpret_cast<unsigned long>(row) % 16 != 0) __builtin_trap();
  rows[threadIdx.x] = static_cast<const unsigned short*>(row);
  __syncthreads();
  const unsigned group = threadIdx.x % 32 / 4;
  const unsigned pair = threadIdx.x % 4 * 2;
  for (int i = 0; i < 2; ++i) {
    const unsigned short* const* matrix = rows + threadIdx.x / 32 * 32 + 8 * i;
    own[i] = Transposes ? matrix[pair][group] | unsigned{matrix[pair + 1][group]} << 16
                        : matrix[group][pair] | unsigned{matrix[group][pair + 1]} << 16;
  }
  __syncthreads();
}

/// mma.m16n8k16.row.col, for halves or bfloat16.
template <bool IsHalf>
static void multiply_matrices(float (&c)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
  static thread_local float lefts[32][16][16];
  static thread_local float rights[32][8][16];
  auto& left = lefts[threadIdx.x / 32];
  auto& right = rights[threadIdx.x / 32];
  const unsigned group = threadIdx.x % 32 / 4;
  const unsigned pair = threadIdx.x % 4 * 2;
  const auto entry = [](const unsigned* words, int i) {
    const unsigned short bits = words[i / 2] >> i % 2 * 16;
    return IsHalf ? half_to_float(bits) : __uint_as_float(unsigned{bits} << 16);
  };
  for (int i = 0; i < 8; ++i) left[group + i / 2 % 2 * 8][pair + i % 2 + i / 4 * 8] = entry(a, i);
  for (int i = 0; i < 4; ++i) right[group][pair + i % 2 + i / 2 * 8] = entry(b, i);
  __syncthreads();
  for (int i = 0; i < 4; ++i) {
    for (int k = 0; k < 16; ++k) c[i] += left[group + i / 2 * 8][k] * right[pair + i % 2][k];
  }
  __syncthreads();
}

#define TW_EXPORT(kernel)                                                              \
  extern "C" const int kernel##_bytes = parameter_bytes(kernel);                       \
  extern "C" void kernel##_run(const void* parameter, unsigned block, unsigned thread, \
                               void (*barrier)()) {                                    \
    blockIdx = {block};                                                                \
    threadIdx = {thread};                                                              \
    emulated_barrier = barrier;                                                        \
    call(kernel, parameter);                                                           \
  }

template <class Parameter> constexpr int parameter_bytes(void (*)(Parameter)) {
  static_assert(sizeof(Parameter) <= 4096);
  return sizeof(Parameter);
}

template <class Parameter> void call(void (*kernel)(Parameter), const void* parameter) {
  kernel(*static_cast<const Parameter*>(parameter));
}
