#include "support/kernel_cases.hpp"

#include "ops/concat.hpp"
#include "ops/contract.hpp"
#include "ops/conv.hpp"
#include "ops/convert.hpp"
#include "ops/fourier.hpp"
#include "ops/gather.hpp"
#include "ops/generate.hpp"
#include "ops/hash.hpp"
#include "ops/map.hpp"
#include "ops/normalize.hpp"
#include "ops/parameter.hpp"
#include "ops/pool.hpp"
#include "ops/reduce.hpp"
#include "ops/resample.hpp"
#include "ops/reshape.hpp"
#include "ops/scan.hpp"
#include "ops/slice.hpp"
#include "ops/softmax.hpp"
#include "ops/sort.hpp"
#include "ops/tessellate.hpp"
#include "ops/transpose.hpp"

namespace tilewise::testing {
namespace {

Value other(Value x, const Shape& shape) { return variable(x.graph(), "w", {x.dtype(), shape}); }

/// Whole numbers from -2 to below `end`, as doubles, which do not depend on `x`'s values.
Value indices_like(Value x, double end) {
  const Value zero = constant(x.graph(), 0, {DType::f64, {}});
  const Value numbers = random(convert(x, DType::f64), {3}, Variate::uniform, zero, zero);
  return map("Floor", {numbers * (end + 2) - 2});
}

}  // namespace

std::vector<KernelCase> kernel_cases() {
  return {
      {"transposition with ragged blocks",
       {261, 303},
       [](Value x) { return transpose(x, {1, 0}); }},
      {"transposition with three channels",
       {3, 9001},
       [](Value x) { return transpose(x, {1, 0}); }},
      {"transposition that keeps rows",
       {30, 40, 21},
       [](Value x) { return transpose(x, {1, 0, 2}); }},
      {"conversion",
       {131, 203},
       [](Value x) { return convert(convert(x, DType::f64), x.dtype()); }},
      {"rows longer than a block",
       {9, 2900},
       [](Value x) { return x * other(x, {1, 2900}) - mean(x, {1}); }},
      {"short rows", {4001, 6}, [](Value x) { return (x - max(x, {0})) * other(x, {1, 6}); }},
      {"a reduced middle axis",
       {7, 50, 70},
       [](Value x) { return sum(square(x), {1}) + max(x, {0, 2}); }},
      {"tessellation past a chunk",
       {2, 3, 2500},
       [](Value x) { return tessellate(x, {2, 4, 5100}); }},
      {"tessellation of short rows", {5, 3}, [](Value x) { return tessellate(x, {23, 1100}); }},
      {"padding", {100, 200}, [](Value x) { return pad(concat({x, square(x)}, 1), 0, 3, 110); }},
      {"a stack of products",
       {6, 30, 40},
       [](Value x) { return contract(x, {0, 1, 3}, other(x, {6, 33, 40}), {0, 2, 3}, {0, 1, 2}); }},
      {"a product whose stack is innermost",
       {9, 8, 3},
       [](Value x) { return contract(x, {1, 3, 0}, other(x, {8, 3, 7}), {3, 0, 2}, {2, 1, 0}); }},
      {"overlapping maxima across slabs",
       {1, 15, 55, 30},
       [](Value x) { return pool(x, PoolMode::max, {{3, 2, 1}, {3, 2, 1}}); }},
      {"means in a volume",
       {1, 19, 10, 12, 11},
       [](Value x) { return pool(x, PoolMode::average_inside, {{2, 2}, {3, 2, 1}, {2, 3}}); }},
      {"a convolution of many positions",
       {1, 2, 6000},
       [](Value x) { return conv(x, other(x, {1, 2, 7}), {{7, 1, 3}}); }},
      {"a filter gradient over blocks of channels",
       {2, 48, 13, 12},
       [](Value x) { return conv(x, other(x, {2, 48, 3, 2}), {{3, 1, 1}, {2, 2, 1}}); }},
      {"a filter that threads share out",
       {1, 256, 1, 1},
       [](Value x) { return conv(x, other(x, {65, 256, 3, 3}), {{3, 1, 1}, {3, 1, 1}}); }},
      {"a product of several blocks",
       {3, 290},
       [](Value x) { return contract(x, {0, 2}, other(x, {1100, 290}), {1, 2}, {0, 1}); }},
      {"a deep product that threads share out",
       {900, 13},
       [](Value x) { return contract(x, {2, 0}, other(x, {900, 21}), {2, 1}, {0, 1}); }},
      {"a first layer with a stride, in several bands",
       {1, 3, 70, 530},
       [](Value x) { return conv(x, other(x, {5, 3, 3, 4}), {{3, 2, 1}, {4, 2, 1}}); }},
      {"maxima that tile the image",
       {2, 27, 8, 12},
       [](Value x) { return pool(x, PoolMode::max, {{2, 2}, {3, 3}}); }},
      {"rows that a mask repeats", {70, 64}, [](Value x) { return square(x - other(x, {1, 64})); }},
      {"random numbers",
       {3, 2500},
       [](Value x) {
         return x * random(x, {7}, Variate::normal, input(x.graph(), "step", {DType::f64, {}}),
                           input(x.graph(), "first", {DType::f64, {}}));
       }},
      {"transposition of aligned rows",
       {2, 72, 136},
       [](Value x) { return transpose(x, {0, 2, 1}); }},
      {"a slice that starts off alignment",
       {5, 67},
       [](Value x) { return square(slice(x, 1, {3, 67})); }},
      {"tessellation of aligned rows", {3, 8}, [](Value x) { return tessellate(x, {7, 44}); }},
      {"softmax over long rows", {12, 1032}, [](Value x) { return softmax(x * 3, {1}); }},
      {"normalization of channels that lie last",
       {9, 400, 16},
       [](Value x) { return normalize(x, population_along(x, {0, 1}, 1e-5)).y; }},
      {"rows picked from a table that samples share",
       {40, 70},
       [](Value x) {
         const Value indices = reshape(indices_like(x, 12), {40, 70, 1});
         return gather(other(x, {1, 9, 8}), indices, 1) * reshape(x, {40, 70, 1});
       }},
      {"entries picked and scattered in rows",
       {7, 3, 400},
       [](Value x) {
         return scatter(gather(x, indices_like(x, 410), 2), indices_like(slice(x, 1, {0, 1}), 300),
                        2, {7, 3, 290});
       }},
      {"entries picked across rows",
       {2, 50, 90},
       [](Value x) { return gather(x, indices_like(x, 55), 1); }},
      {"a sort with ties",
       {6, 333},
       [](Value x) { return gather(x, sorting_order(indices_like(x, 100)), 1); }},
      {"a hash",
       {5, 420},
       [](Value x) { return x * hash(convert(indices_like(x, 1000), x.dtype())); }},
      {"a transform of a prime length",
       {2, 131},
       [](Value x) { return interleaved(fourier_transform({x}, 1, 131)) / 131; }},
      {"coordinates", {6, 50}, [](Value x) { return x * iota(x.graph(), x.type(), 1); }},
      {"every way to resample",
       {2, 5, 4, 3, 8},
       [](Value x) {
         using enum Resampling::Rule;
         const Value wider = resample(resample(x, 1, linear, 13), 2, linear_by_corners, 3);
         return resample(resample(resample(wider, 3, reflect, 7, 2), 4, replicate, 12, 1), 0,
                         repeat, 4);
       }},
      {"resampling with many taps",
       {7, 23, 9, 4},
       [](Value x) {
         using enum Resampling::Rule;
         x = resample(resample(x, 1, antialiased_cubic, 8), 2, antialiased_linear, 5, 0, 0.6);
         return resample(resample(resample(x, 0, area, 3), 3, cubic, 9), 2, cubic_by_corners, 7);
       }},
      {"nearest entries at uneven steps",
       {5, 7, 8},
       [](Value x) {
         using enum Resampling::Rule;
         return resample(resample(x, 1, nearest, 17, 0, 2.5), 2, nearest_exact, 3);
       }},
      {"sums along a long row and across rows",
       {3, 9000},
       [](Value x) { return cumsum(cumsum(x, 1), 0, true) / 100; }},
      {"products through zeros",
       {40, 9, 5},
       [](Value x) {
         return cumprod((1.5 + x) * convert(map("Sign", {indices_like(x, 9)}), x.dtype()) / 2, 1);
       }},
      {"running maxima",
       {6, 70},
       [](Value x) { return cummax(x + convert(indices_like(x, 30), x.dtype()) * 3, 1); }},
      {"a mask from integers",
       {33, 900},
       [](Value x) {
         const Value bytes = convert(indices_like(x, 300), DType::u8);
         const Value mask =
             convert(map("Remainder", {transpose(bytes * 3, {1, 0}), 5}), DType::boolean);
         return x * convert(transpose(mask, {1, 0}), x.dtype()) +
                convert(sum(mask, {0, 1}), x.dtype()) / 30'000;
       }},
      {"maxima over packs of channels",
       {2, 16, 9, 7},
       [](Value x) { return pool(x, PoolMode::max, {{3, 2, 1}, {2, 1, 1}}); }},
      {"means that count their padding",
       {2, 8, 7},
       [](Value x) { return pool(x, PoolMode::average, {{3, 2, 2}}); }},
      {"a dilated convolution in groups",
       {2, 6, 5, 6, 7},
       [](Value x) {
         return conv(x, other(x, {4, 3, 2, 3, 1}), {{2, 1, 1, 2}, {3, 2, 0}, {1, 3}}, 2);
       }},
      {"a pointwise convolution over many positions",
       {2, 8, 40, 52},
       [](Value x) { return conv(x, other(x, {3, 8, 1, 1}), Windows(2)); }},
      {"windows that tile a volume, with rows left over",
       {2, 4, 5, 4, 7},
       [](Value x) { return conv(x, other(x, {6, 4, 2, 2, 3}), {{2, 2}, {2, 2}, {3, 3}}); }},
      {"a pointwise convolution with a stride",
       {2, 5, 7, 6},
       [](Value x) { return conv(x, other(x, {4, 5, 1, 1}), {{1, 2}, {1, 3}}); }},
      {"dropout in whole blocks of numbers, and off them",
       {5, 64},
       [](Value x) {
         const Value step = input(x.graph(), "step", {DType::f64, {}});
         const auto dropped = [&](Value y) {
           return y * map("Less", {random(y, {2}, Variate::uniform, step, step), 0.6});
         };
         return dropped(slice(dropped(x), 1, {0, 61}));
       }},
      {"products over two stacks that do not join",
       {3, 5, 2, 8},
       [](Value x) {
         return contract(x, {0, 2, 1, 4}, other(x, {3, 2, 6, 8}), {0, 1, 3, 4}, {0, 1, 2, 3});
       }},
  };
}

}  // namespace tilewise::testing
