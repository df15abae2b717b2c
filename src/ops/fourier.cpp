#include "ops/fourier.hpp"

#include <algorithm>
#include <bit>
#include <numbers>

#include "ops/checks.hpp"
#include "ops/concat.hpp"
#include "ops/contract.hpp"
#include "ops/convert.hpp"
#include "ops/generate.hpp"
#include "ops/reshape.hpp"
#include "ops/slice.hpp"
#include "ops/transpose.hpp"

namespace tilewise {
namespace {

/// Up to this length a matrix product is about as fast as an FFT, and it can be sharded and run on
/// any device without a dedicated kernel.
constexpr Index longest_product = 128;
constexpr Index largest_matrix = Index{1} << 22;

/// exp(2 pi i sign steps / period), in the type of `like`.
Complex rotation(Value steps, Index period, double sign, Complex like) {
  const auto whole = static_cast<double>(period);
  const Value angle = map("Mod", {steps, whole}) * (sign * 2 * std::numbers::pi / whole);
  return {convert(map("Cos", {angle}), like.re.dtype()),
          convert(map("Sin", {angle}), like.re.dtype())};
}

Value coordinates(Graph& graph, const Shape& shape, int axis) {
  return iota(graph, {DType::f64, shape}, axis);
}

Value frequencies(Graph& graph, const Shape& shape, int axis) {
  const Value bin = coordinates(graph, shape, axis);
  const auto bins = static_cast<double>(shape[axis]);
  return where(map("Less", {2 * bin, bins}), bin, bin - bins);
}

Complex by_product(Complex x, int axis, Index length, Index outputs, double sign) {
  Graph& graph = x.re.graph();
  const int rank = x.re.rank();
  const Shape shape = {x.re.extent(axis), outputs};
  const Complex matrix =
      rotation(frequencies(graph, shape, 0) * frequencies(graph, shape, 1), length, sign, x);
  Axes result = axis_range(0, rank);
  result[axis] = rank;

  // Shard the longest other axis in place of the transformed one, so that ranks hold whole lines.
  Shape others = x.re.shape();
  others[0] = others[axis] = 1;
  const int longest =
      std::ranges::max(axis_range(0, rank), {}, [&](int other) { return others[other]; });
  std::optional<PerMeshAxis> named;
  if (others[longest] > 1) std::ranges::replace(named.emplace(batch_axes(rank)), axis, longest);
  return multiply(x, matrix, [&](Value part, Value factors) {
    return contract(part, axis_range(0, rank), factors, {axis, rank}, result, named);
  });
}

Complex in_stages(Complex x, int axis, double sign);

/// Cooley-Tukey: transforms of length `first`, twiddle factors, then transforms across those.
Complex by_factors(Complex x, int axis, Index first, double sign) {
  const Shape whole = x.re.shape();
  Shape folded = whole;
  folded[axis] /= first;
  folded.insert(folded.begin() + axis, first);
  Graph& graph = x.re.graph();
  const Value steps = coordinates(graph, folded, axis) * coordinates(graph, folded, axis + 1);
  const Complex lines =
      in_stages(each_part(x, [&](Value part) { return reshape(part, folded); }), axis, sign);
  Axes swapped = axis_range(0, count_of(folded));
  std::swap(swapped[axis], swapped[axis + 1]);
  return each_part(in_stages(lines * rotation(steps, whole[axis], sign, x), axis + 1, sign),
                   [&](Value part) { return reshape(transpose(part, swapped), whole); });
}

/// Bluestein's algorithm: a convolution with a chirp, padded to a power of two.
Complex by_chirp(Complex x, int axis, double sign) {
  Graph& graph = x.re.graph();
  const Index length = x.re.extent(axis);
  Shape padded = x.re.shape();
  const Index period = padded[axis] =
      static_cast<Index>(std::bit_ceil(static_cast<std::size_t>(2 * length)));
  const Complex chirp =
      rotation(square(coordinates(graph, x.re.shape(), axis)), 2 * length, sign, x);
  const Complex filter = rotation(square(frequencies(graph, padded, axis)), 2 * length, -sign, x);
  const Complex signal =
      each_part(x * chirp, [&](Value part) { return pad(part, axis, 0, period); });
  const Complex blurred =
      in_stages(in_stages(signal, axis, -1) * in_stages(filter, axis, -1), axis, 1);
  return each_part(blurred,
                   [&](Value part) {
                     return slice(part, axis, {0, length}) / static_cast<double>(period);
                   }) *
         chirp;
}

Complex in_stages(Complex x, int axis, double sign) {
  const Index length = x.re.extent(axis);
  if (length <= longest_product) return by_product(x, axis, length, length, sign);
  auto factor = static_cast<Index>(std::sqrt(length));
  while (length % factor != 0) --factor;
  return factor > 1 ? by_factors(x, axis, factor, sign) : by_chirp(x, axis, sign);
}

/// Drops the highest frequencies, or fills them with zeros.
Value with_bins(Value spectrum, int axis, Index bins) {
  const Index had = spectrum.extent(axis);
  if (had == bins) return spectrum;
  const Index negative = std::min(had, bins) / 2;
  const Value low =
      pad(slice(spectrum, axis, {0, std::min(had, bins) - negative}), axis, 0, bins - negative);
  return negative == 0 ? low : concat({low, slice(spectrum, axis, {had - negative, had})}, axis);
}

Complex transform(Complex x, int axis, Index length, Index outputs, double sign) {
  check_floating(x.re, "a Fourier transform");
  if (x.im && x.im.type() != x.re.type())
    reject("the real and imaginary parts differ in type or in shape.");
  if (const Index bins = sign < 0 ? outputs : x.re.extent(axis); bins < 1 || bins > length)
    reject("a signal of {} entries has no spectrum of {} bins.", length, bins);
  // Beyond this, squares of indices are not exact in double.
  if (length > Index{1} << 25) reject("a transform of {} entries passes the limit of 2^25", length);
  const Index inputs = x.re.extent(axis);
  if (std::min(inputs, outputs) <= longest_product && inputs * outputs <= largest_matrix)
    return by_product(x, axis, length, outputs, sign);
  const auto resized = [&](Complex z, Index bins) {
    return each_part(z, [&](Value part) { return with_bins(part, axis, bins); });
  };
  return resized(in_stages(resized(x, length), axis, sign), outputs);
}

}  // namespace

Complex fourier_transform(Complex signal, int axis, Index bins) {
  check_axis(signal.re.shape(), axis);
  return transform(signal, axis, signal.re.extent(axis), bins, -1);
}

Complex inverse_fourier_transform(Complex spectrum, int axis, Index length) {
  check_axis(spectrum.re.shape(), axis);
  return transform(spectrum, axis, length, length, 1);
}

}  // namespace tilewise
