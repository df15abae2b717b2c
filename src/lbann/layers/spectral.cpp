#include <cmath>
#include "lbann/layers/registry.hpp"
#include "ops/fourier.hpp"

namespace tilewise {
namespace {

using proto::Layer;

/// The imaginary part is null if the parent is real, which halves the first matrix products.
Complex signal_of(LayerScope& layer) { return {layer.input(), layer.imaginary_inputs[0]}; }

Axes transformed_axes(LayerScope& layer, Index num_dims) {
  const int rank = layer.input().rank();
  const Index count = or_default<Index>(num_dims, std::max(rank - 2, 1));
  if (count < 1 || count >= rank)
    reject("num_dims is {}. Use 1 to {}, the rank of {}.", num_dims, rank - 1, layer.show_input());
  return axis_range(rank - static_cast<int>(count), rank);
}

/// An empty list means the input's extents.
Shape extents_along(Value x, const Axes& axes, Shape listed, std::string_view field) {
  if (listed.empty()) return select(x.shape(), axes);
  if (listed.size() == 1) listed.resize(axes.size(), listed[0]);
  if (listed.size() != axes.size() || std::ranges::min(listed) < 1) {
    reject("'{}' is {}. Give 1 or {} positive numbers.", field, format_shape(listed), axes.size());
  }
  return listed;
}

Complex normalized(Complex z, const Shape& lengths, const std::string& norm, bool is_inverse) {
  const auto forward = parse_choice<double>(or_default(norm, "backward"), "norm",
                                            {{"backward", 0}, {"ortho", 0.5}, {"forward", 1}});
  const double power = is_inverse ? 1 - forward : forward;
  return power == 0 ? z : scaled(z, std::pow(entries(lengths), -power));
}

Complex fft(LayerScope& layer, const Layer::FFT& config) {
  Complex z = signal_of(layer);
  const Axes axes = transformed_axes(layer, config.num_dims());
  const Shape lengths = select(z.re.shape(), axes);
  const Shape bins =
      extents_along(z.re, axes, {config.modes().begin(), config.modes().end()}, "modes");
  if (!std::ranges::equal(bins, lengths, std::less_equal()))
    reject("{} has too few frequencies for the modes {}. Use fewer.", layer.show_input(),
           format_shape(bins));
  for (int i = count_of(axes) - 1; i >= 0; --i) z = fourier_transform(z, axes[i], bins[i]);
  return normalized(z, lengths, config.norm(), false);
}

Complex ifft(LayerScope& layer, const Layer::InverseFFT& config) {
  Complex z = signal_of(layer);
  const Axes axes = transformed_axes(layer, config.num_dims());
  const Shape listed =
      layer.hint ? drop_front(*layer.hint, std::max(count_of(*layer.hint) - count_of(axes), 0))
                 : Shape(config.dims().begin(), config.dims().end());
  const Shape lengths = extents_along(z.re, axes, listed, "dims");
  if (!std::ranges::equal(select(z.re.shape(), axes), lengths, std::less_equal()) ||
      !is_within_limits(lengths)) {
    reject("the frequencies of {} do not fit the lengths {}. Correct 'dims'.", layer.show_input(),
           format_shape(lengths));
  }
  z = normalized(z, lengths, config.norm(), true);
  for (int i = 0; i < count_of(axes); ++i) z = inverse_fourier_transform(z, axes[i], lengths[i]);
  return z;
}

Value dft_abs(LayerScope& layer, const Layer::DFTAbs&) {
  layer.require_inputs(1);
  layer.require_rank(2, 4, "channels and 1 to 3 further axes");
  Complex z = layer.complex_inputs()[0];
  for (int axis = z.re.rank() - 1; axis > 1; --axis)
    z = fourier_transform(z, axis, z.re.extent(axis));
  return magnitude(z);
}

}  // namespace

LayerKinds spectral_layers() {
  return {
      {fft, "Fourier transform", Numbers::always_complex},
      {ifft, "inverse Fourier transform", Numbers::always_complex},
      {dft_abs, "magnitude of each channel's Fourier transform", Numbers::complex},
  };
}

}  // namespace tilewise
