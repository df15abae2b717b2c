// The index arithmetic of resampling. Shared by the host and the GPU, so no includes and no guard.

/// Resampling along one axis: each output is a weighted sum of consecutive inputs. The rules that
/// interpolate are those of PyTorch's `interpolate`.
struct Resampling {
  enum class Rule : unsigned char {
    /// Each input a whole number of times.
    repeat,
    /// Padding that mirrors the inputs about their first and last entries.
    reflect,
    /// Padding that repeats the first and last entries.
    replicate,
    nearest,
    nearest_exact,
    /// Half-pixel centres, as with `align_corners=False`.
    linear,
    /// The first and last entries coincide, as with `align_corners=True`.
    linear_by_corners,
    cubic,
    cubic_by_corners,
    /// Adaptive average pooling.
    area,
    antialiased_linear,
    antialiased_cubic,
  };

  /// The inputs that one output reads.
  struct Taps {
    Index first;
    Index count = 1;
    /// Where the output lies among the inputs.
    double centre = 0;
    /// The sum of the filter over the taps.
    double total = 1;
  };

  Rule rule;
  Index inputs;
  Index outputs;
  /// The leading padding.
  Index before = 0;
  /// The outputs per input, if that is not just their ratio: PyTorch's `scale_factor`.
  double factor = 0;

  /// True if each output is a copy of one input.
  constexpr bool selects() const { return rule < Rule::linear; }
  constexpr bool pads() const { return rule == Rule::reflect || rule == Rule::replicate; }
  constexpr bool aligns_corners() const {
    return rule == Rule::linear_by_corners || rule == Rule::cubic_by_corners;
  }

  constexpr Taps taps(Index output) const {
    const Index last = inputs - 1;
    const double centre = centre_of(output);
    switch (rule) {
      case Rule::repeat: return {output / (outputs / inputs)};
      case Rule::reflect: return {last - magnitude(last - magnitude(output - before))};
      case Rule::replicate: return {clamped(output - before)};
      // PyTorch finds these in single precision, which decides where the steps fall.
      case Rule::nearest: return {clamped(Index(float(output) * float_step()))};
      case Rule::nearest_exact: return {clamped(Index((float(output) + 0.5F) * float_step()))};
      case Rule::linear:
      case Rule::linear_by_corners: {
        const Index low = clamped(rounded_down(centre));
        return low == last || centre <= double(low) ? Taps{low, 1, double(low)}
                                                    : Taps{low, 2, centre};
      }
      case Rule::cubic:
      case Rule::cubic_by_corners:
        return between(rounded_down(centre) - 1, rounded_down(centre) + 2, centre);
      case Rule::area:
        return between(output * inputs / outputs, ((output + 1) * inputs - 1) / outputs, centre);
      default: {
        Taps read =
            between(rounded_down(centre + 1 - radius()), rounded_down(centre + radius()), centre);
        double total = 0;
        for (Index i = 0; i < read.count; ++i) total += weight(read, read.first + i);
        read.total = total;
        return read;
      }
    }
  }

  /// The weight of `input` in the output that reads `read`.
  constexpr double weight(const Taps& read, Index input) const {
    if (input < read.first || input >= read.first + read.count) return 0;
    const double distance = magnitude(double(input) - read.centre);
    switch (rule) {
      case Rule::linear:
      case Rule::linear_by_corners: return tent(distance);
      case Rule::cubic:
      case Rule::cubic_by_corners: {
        // Taps beyond an end read the entry at that end.
        double sum = 0;
        for (Index i = rounded_down(read.centre) - 1, end = i + 4; i < end; ++i)
          sum += clamped(i) == input ? keys(magnitude(double(i) - read.centre), -0.75) : 0;
        return sum;
      }
      case Rule::area: return 1 / double(read.count);
      case Rule::antialiased_linear: return tent(distance / radius()) / read.total;
      case Rule::antialiased_cubic: return keys(2 * distance / radius(), -0.5) / read.total;
      default: return 1;
    }
  }

  /// No output has more taps.
  constexpr Index most_taps() const {
    if (selects()) return 1;
    const Index most = Index(2 * radius()) + (rule < Rule::area ? 0 : 1);
    return most < inputs ? most : inputs;
  }

  /// The most outputs that `reader` lists for one input.
  constexpr Index most_readers() const {
    switch (rule) {
      case Rule::repeat: return outputs / inputs;
      case Rule::reflect: return 3;
      case Rule::replicate: return outputs - inputs + 1;
      default:
        return 2 * radius() >= step() * double(outputs) ? outputs
                                                        : Index(2 * radius() / step()) + 2;
    }
  }

  /// The nth candidate output that reads `input`. Candidates are distinct and include all readers,
  /// but some may be out of range or have zero weight.
  constexpr Index reader(Index input, Index nth) const {
    const Index last = inputs - 1;
    switch (rule) {
      case Rule::repeat: return input * most_readers() + nth;
      case Rule::reflect:
        if (nth == 0) return before + input;
        if (nth == 1) return input == 0 ? -1 : before - input;
        return input == last ? -1 : before + 2 * last - input;
      case Rule::replicate: return (input == 0 ? 0 : before + input) + nth;
      default:
        if (most_readers() == outputs) return nth;
        return rounded_down((double(input) + shift() - radius()) / step() - shift()) + nth;
    }
  }

  /// A distance among the outputs, measured in inputs. It ends in a division, so that no compiler
  /// contracts it with an addition, and all devices find the same taps.
  constexpr double in_inputs(double distance) const {
    if (aligns_corners())
      return outputs == 1 ? 0 : distance * double(inputs - 1) / double(outputs - 1);
    return factor > 0 ? distance / factor : distance * double(inputs) / double(outputs);
  }
  constexpr double step() const { return in_inputs(1); }
  constexpr float float_step() const {
    return factor > 0 ? float(step()) : float(inputs) / float(outputs);
  }
  constexpr double shift() const { return aligns_corners() || rule == Rule::nearest ? 0 : 0.5; }
  constexpr double centre_of(Index output) const {
    return in_inputs(double(output) + shift()) - shift();
  }

  /// No tap is farther from its output's centre.
  constexpr double radius() const {
    const double stretch = step() > 1 ? step() : 1;
    switch (rule) {
      case Rule::linear:
      case Rule::linear_by_corners: return 1;
      case Rule::cubic:
      case Rule::cubic_by_corners: return 2;
      case Rule::area: return (step() + 1) / 2;
      case Rule::antialiased_linear: return stretch;
      case Rule::antialiased_cubic: return 2 * stretch;
      // With a margin for the rounding of single precision.
      default: return 1 + double(inputs) * 0x1p-21;
    }
  }

  constexpr Index clamped(Index input) const {
    return input < 0 ? 0 : (input < inputs ? input : inputs - 1);
  }
  constexpr Taps between(Index first, Index last, double centre) const {
    return {clamped(first), clamped(last) + 1 - clamped(first), centre};
  }

  template <class T> static constexpr T magnitude(T number) {
    return number < 0 ? -number : number;
  }
  static constexpr Index rounded_down(double number) {
    return Index(number) - (double(Index(number)) > number ? 1 : 0);
  }
  static constexpr double tent(double distance) { return distance < 1 ? 1 - distance : 0; }
  /// Keys' cubic filter, with the slope `a` at distance 1.
  static constexpr double keys(double distance, double a) {
    if (distance < 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
    return distance < 2 ? (((distance - 5) * distance + 8) * distance - 4) * a : 0;
  }
};
