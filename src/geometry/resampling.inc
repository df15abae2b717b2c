// The index arithmetic of resampling, for the host and the GPU. So it has no includes and no guard.

/// Along one axis, how each of `outputs` entries is a blend of one or two neighbouring inputs.
struct Resampling {
  enum class Rule : unsigned char {
    nearest,
    /// Both tensors' entries are cells that fill the same length.
    linear,
    /// Both tensors' first and last entries coincide.
    linear_by_corners,
    /// Padding that mirrors the inputs about their first and last entries.
    reflect,
    /// Padding that repeats those entries.
    replicate,
  };

  /// `(1 - weight) * x[input] + weight * x[input + 1]`. The second is not read if `weight` is 0.
  struct Blend {
    Index input;
    double weight = 0;
  };

  Rule rule;
  Index inputs;
  Index outputs;
  /// The padding ahead of the inputs.
  Index before = 0;

  constexpr Blend blend(Index output) const {
    const Index last = inputs - 1;
    const auto position = static_cast<double>(output);
    switch (rule) {
      case Rule::nearest: return {output / (outputs / inputs)};
      case Rule::linear: return at(scaled(position + 0.5, inputs, outputs) - 0.5);
      case Rule::linear_by_corners: return at(scaled(position, last, steps(outputs)));
      case Rule::reflect: return {last - magnitude(last - magnitude(output - before))};
      default: return at(static_cast<double>(output - before));
    }
  }

  /// How much of an input an output takes.
  constexpr double share(Index output, Index input) const {
    const Blend mix = blend(output);
    if (mix.input == input) return 1 - mix.weight;
    return mix.input + 1 == input ? mix.weight : 0;
  }

  /// The most outputs that `reader` lists for one input.
  constexpr Index most_readers() const {
    switch (rule) {
      case Rule::nearest: return outputs / inputs;
      case Rule::reflect: return 3;
      case Rule::replicate: return outputs - inputs + 1;
      default: return 2 * (outputs / steps(inputs) + 2);
    }
  }

  /// Lists different numbers, among which are all outputs that read an input. Some may lie outside
  /// the axis, or take no share.
  constexpr Index reader(Index input, Index nth) const {
    const Index last = inputs - 1;
    switch (rule) {
      case Rule::nearest: return input * most_readers() + nth;
      case Rule::linear: return (2 * input - 1) * outputs / (2 * inputs) - 1 + nth;
      case Rule::linear_by_corners: return (input - 1) * (outputs - 1) / steps(inputs) + nth;
      case Rule::reflect:
        if (nth == 0) return before + input;
        if (nth == 1) return input == 0 ? -1 : before - input;
        return input == last ? -1 : before + 2 * last - input;
      default: return (input == 0 ? 0 : before + input) + nth;
    }
  }

  static constexpr Index magnitude(Index number) { return number < 0 ? -number : number; }
  static constexpr Index steps(Index entries) { return entries > 1 ? entries - 1 : 1; }
  static constexpr double scaled(double position, Index to, Index from) {
    return position * static_cast<double>(to) / static_cast<double>(from);
  }

  constexpr Blend at(double position) const {
    if (position <= 0) return {0};
    if (position >= static_cast<double>(inputs - 1)) return {inputs - 1};
    const auto input = static_cast<Index>(position);
    return {input, position - static_cast<double>(input)};
  }
};
