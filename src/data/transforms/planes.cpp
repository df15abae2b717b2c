#include "data/transforms/planes.hpp"

#include <cmath>

namespace tilewise {

namespace {

float as_pixel(double value, const Planes& source) {
  value = std::clamp(value, 0.0, 255.0);
  return static_cast<float>(source.is_rounded ? std::round(value) : value);
}

struct Tap {
  Index low;
  Index high;
  double share;

  Tap(double place, Index extent) {
    place = std::clamp(place, 0.0, static_cast<double>(extent - 1));
    low = static_cast<Index>(place);
    high = std::min(low + 1, extent - 1);
    share = place - static_cast<double>(low);
  }

  double mix(double at_low, double at_high) const { return at_low + share * (at_high - at_low); }
};

}  // namespace

Planes planes_of(const Volume& source) {
  Planes planes{source.shape[0], source.shape[1], source.shape[2],
                source.values<float>(whole_box(source.shape))};
  // Adding 2^23 rounds a small float to an integer without a function call per pixel.
  int fractions = 0;
  for (const float x : planes.values) fractions |= static_cast<int>((x + 0x1p23F) - 0x1p23F != x);
  planes.is_rounded = fractions == 0;
  return planes;
}

Volume volume_of(std::string name, Planes planes) {
  const auto owner = std::make_shared<const std::vector<float>>(std::move(planes.values));
  return volume_in_memory(std::move(name), {planes.channels, planes.height, planes.width}, {},
                          {owner, std::as_bytes(std::span(*owner))});
}

Planes warped(const Planes& source, const Affine& mapping, Index height, Index width) {
  Planes result{source.channels, height, width};
  for (Index y = 0; y < height; ++y) {
    for (Index x = 0; x < width; ++x) {
      const auto along = [&](int row) {
        return mapping[row] * static_cast<double>(y) + mapping[row + 1] * static_cast<double>(x) +
               mapping[row + 2];
      };
      const Tap rows(along(0), source.height);
      const Tap columns(along(3), source.width);
      for (Index channel = 0; channel < source.channels; ++channel) {
        const auto in_row = [&](Index row) {
          return columns.mix(source.at(channel, row, columns.low),
                             source.at(channel, row, columns.high));
        };
        result.at(channel, y, x) = as_pixel(rows.mix(in_row(rows.low), in_row(rows.high)), source);
      }
    }
  }
  return result;
}

Planes resized(const Planes& source, Index height, Index width) {
  const double down = static_cast<double>(source.height) / static_cast<double>(height);
  const double across = static_cast<double>(source.width) / static_cast<double>(width);
  return warped(source, {down, 0, (down - 1) / 2, 0, across, (across - 1) / 2}, height, width);
}

Planes grey_of(const Planes& source, Pixels pixels) {
  if (source.channels == 1) return source;
  Planes grey{1, source.height, source.width};
  const Index area = source.height * source.width;
  const Index red = pixels == Pixels::bgr ? 2 * area : 0;
  for (Index i = 0; i < area; ++i)
    grey.values[i] = as_pixel(0.299 * source.values[red + i] + 0.587 * source.values[area + i] +
                                  0.114 * source.values[2 * area - red + i],
                              source);
  return grey;
}

void blend(Planes& planes, double factor, std::span<const float> base) {
  std::size_t next = 0;
  for (float& value : planes.values) {
    value = as_pixel(factor * value + (1 - factor) * base[next], planes);
    next = next + 1 == base.size() ? 0 : next + 1;
  }
}

}  // namespace tilewise
