#include "train/initializers.hpp"

#include <cmath>

#include "io/formats/numpy.hpp"

namespace tilewise {
namespace {

using proto::Initializer;

EntrySource drawn(RandomStream stream, Variate variate, double offset, double scale) {
  return [=](Index first, std::span<double> values) {
    stream.fill(variate, 0, first, std::ssize(values), values.data());
    for (double& value : values) value = offset + scale * value;
  };
}

EntrySource listed(const Initializer::ValueInitializer& list, const Weights& weights) {
  if (!list.values().empty() && !list.values_d().empty()) {
    reject("its value_initializer has both values and values_d. Keep one.");
  }
  if (const Index count = list.values_size() + list.values_d_size(); count != weights.size()) {
    reject("its value_initializer has {} values, but layer '{}' needs {} ({}). Give that many.",
           count, weights.layers[0], weights.size(), format_shape(weights.listed_shape));
  }
  return [&list, width = weights.width, height = weights.size() / weights.width](
             Index first, std::span<double> values) {
    for (double& value : values) {
      const auto place = static_cast<int>(first / width + first % width * height);
      value = list.values().empty() ? list.values_d(place) : list.values(place);
      ++first;
    }
  };
}

EntrySource from_file(const std::string& path, const Weights& weights) {
  const StoredArray array = open_npy(path);
  const Shape matrix = {weights.size() / weights.width, weights.width};
  if (weights.width == 1 ? entries(array.shape()) != weights.size() : array.shape() != matrix) {
    reject("'{}' has the shape {}, but layer '{}' needs {}. Save it in that shape.", path,
           format_shape(array.shape()), weights.layers[0], format_shape(weights.listed_shape));
  }
  return [array](Index first, std::span<double> values) { array.read(first, values); };
}

/// Glorot, He and LeCun, each normal or uniform.
EntrySource variance_scaling(const std::string& kind, const Weights& weights, RandomStream stream) {
  if (!weights.fans) {
    reject(
        "{} needs the kernel or matrix of a convolution or fully connected layer. Use a "
        "normal_initializer or uniform_initializer here.",
        kind);
  }
  const auto in = static_cast<double>(weights.fans->in);
  const auto out = static_cast<double>(weights.fans->out);
  const double variance =
      kind.starts_with("glorot") ? 2 / (in + out) : (kind.starts_with("he") ? 2 : 1) / in;
  if (kind.ends_with("normal_initializer"))
    return drawn(stream, Variate::normal, 0, std::sqrt(variance));
  const double bound = std::sqrt(3 * variance);
  return drawn(stream, Variate::uniform, -bound, 2 * bound);
}

EntrySource choose(const Weights& weights, RandomStream stream) {
  const Initializer& spec = weights.spec.initializer();
  switch (spec.initializer_type_case()) {
    case Initializer::INITIALIZER_TYPE_NOT_SET:
    case Initializer::kConstantInitializer:
      return [fill = spec.constant_initializer().value()](Index, std::span<double> values) {
        std::ranges::fill(values, fill);
      };
    case Initializer::kValueInitializer: return listed(spec.value_initializer(), weights);
    case Initializer::kNumpyInitializer: return from_file(spec.numpy_initializer().file(), weights);
    case Initializer::kUniformInitializer: {
      const double low = spec.uniform_initializer().min();
      const double high = spec.uniform_initializer().max();
      if (!(low <= high))
        reject("its uniform_initializer has min {} and max {}. Make min the smaller.", low, high);
      return drawn(stream, Variate::uniform, low, low == 0 && high == 0 ? 1 : high - low);
    }
    case Initializer::kNormalInitializer: {
      const double mean = spec.normal_initializer().mean();
      const double deviation = spec.normal_initializer().standard_deviation();
      if (!(deviation >= 0)) reject("its standard_deviation is {}. Use a positive one.", deviation);
      return drawn(stream, Variate::normal, mean, mean == 0 && deviation == 0 ? 1 : deviation);
    }
    default: return variance_scaling(choice_of(spec).name, weights, stream);
  }
}

}  // namespace

EntrySource initial_values(const Weights& weights, RandomStream trainer) {
  return in_context(weights.place, [&] {
    return choose(weights, trainer.named("weights").named(weights.name()));
  });
}

}  // namespace tilewise
