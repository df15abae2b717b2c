#include "lbann/initializers.hpp"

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

/// Asks for one number at a time, by its place in the matrix.
template <class Lookup> EntrySource by_cell(const Weights& weights, const Lookup& lookup) {
  return [&weights, lookup](Index first, std::span<double> values) {
    for (double& value : values) value = lookup(weights.cell_of(first++));
  };
}

/// Complex weights may be given their real parts alone.
EntrySource listed(const Initializer::ValueInitializer& list, const Weights& weights) {
  if (!list.values().empty() && !list.values_d().empty())
    reject("its value_initializer has both values and values_d. Keep one.");
  const Index count = list.values_size() + list.values_d_size();
  const Index parts = count == weights.size() ? weights.parts() : 1;
  if (count != weights.size() / weights.parts() * parts) {
    reject("its value_initializer has {} values, but layer '{}' needs {} ({}). Give that many.",
           count, weights.layers[0], weights.size(), format_shape(weights.listed_shape));
  }
  return by_cell(weights, [&list, parts, height = weights.height()](Weights::Cell cell) -> double {
    if (cell.part >= parts) return 0;
    const auto place = static_cast<int>((cell.row + cell.column * height) * parts + cell.part);
    return list.values().empty() ? list.values_d(place) : list.values(place);
  });
}

EntrySource from_file(const std::string& path, const Weights& weights) {
  const StoredArray array = open_npy(path, weights.numbers.is_complex);
  const Index parts = entries(array.shape()) == weights.size() ? weights.parts() : 1;
  const Shape matrix = joined({weights.height(), weights.width}, Shape(parts - 1, 2));
  if (weights.width == 1 ? entries(array.shape()) != entries(matrix) : array.shape() != matrix) {
    reject("'{}' has the shape {}, but layer '{}' needs {}. Save it in that shape.", path,
           format_shape(array.shape()), weights.layers[0], format_shape(weights.listed_shape));
  }
  if (parts == weights.parts() && !weights.is_by_columns)
    return [array](Index first, std::span<double> values) { array.read(first, values); };
  return by_cell(weights, [array, parts, width = weights.width](Weights::Cell cell) {
    return cell.part < parts ? array.at((cell.row * width + cell.column) * parts + cell.part) : 0;
  });
}

EntrySource by_column(const Initializer::ColumnsInitializer& list, const Weights& weights) {
  if (list.values_size() != weights.width)
    reject("its columns_initializer has {} values for {} column(s). Give one for each.",
           list.values_size(), weights.width);
  return by_cell(weights, [&list](Weights::Cell cell) {
    return cell.part == 0 ? list.values(static_cast<int>(cell.column)) : 0;
  });
}

/// Glorot, He and LeCun, each normal or uniform.
EntrySource variance_scaling(const std::string& kind, const Weights& weights, RandomStream stream) {
  if (!weights.fans) {
    reject(
        "{} needs the kernel or matrix of a convolution or fully connected layer. Use a "
        "normal_initializer or uniform_initializer here.",
        kind);
  }
  // The two parts of a complex entry share its variance.
  const auto in = static_cast<double>(weights.fans->in * weights.parts());
  const auto out = static_cast<double>(weights.fans->out * weights.parts());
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
      return [fill = spec.constant_initializer().value(), is_real = weights.parts() == 1](
                 Index first, std::span<double> values) {
        for (double& value : values) value = is_real || first++ % 2 == 0 ? fill : 0;
      };
    case Initializer::kColumnsInitializer: return by_column(spec.columns_initializer(), weights);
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
  EntrySource source = in_context(weights.place, [&] {
    return choose(weights, trainer.named("weights").named(weights.name()));
  });
  if (weights.zero_columns.empty()) return source;
  return [&weights, source](Index first, std::span<double> values) {
    source(first, values);
    for (double& value : values)
      value = weights.zero_columns.contains(weights.cell_of(first++).column) ? 0 : value;
  };
}

bool needs_training(const Weights& weights) {
  const proto::Initializer& start = weights.spec.initializer();
  return choice_of(start) && !start.has_constant_initializer() && !start.has_value_initializer() &&
         !start.has_numpy_initializer() && !start.has_columns_initializer();
}

}  // namespace tilewise
