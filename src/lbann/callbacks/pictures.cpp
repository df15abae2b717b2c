#include "lbann/callbacks/pictures.hpp"

#include <cmath>

namespace tilewise {

namespace {

constexpr Index max_panels = 8;

const Shape& shape_of(const Model& model, const std::string& layer) {
  return model.facts(layer).outputs[0].shape;
}

Image draw(std::span<const double> planes, Index height, Index width, Pixels colours) {
  const Index area = height * width;
  planes = planes.first(std::min(std::ssize(planes), max_panels * area));
  double low = INFINITY;
  double high = -INFINITY;
  for (const double x : planes) {
    if (std::isfinite(x)) std::tie(low, high) = std::pair(std::min(low, x), std::max(high, x));
  }
  const Index count = std::ssize(planes) / area;
  const bool is_grey = colours == Pixels::none;
  Image image{height, is_grey ? count * width : width, is_grey ? 1 : 3,
              std::vector<std::uint8_t>(planes.size())};
  for (Index i = 0; i < std::ssize(planes); ++i) {
    const Index plane = colours == Pixels::bgr ? 2 - i / area : i / area;
    const Index place =
        is_grey ? i % area / width * image.width + plane * width + i % width : i % area * 3 + plane;
    const double share = (planes[i] - low) / (high - low);
    image.pixels[place] =
        std::isfinite(share) ? static_cast<std::uint8_t>(std::lround(255 * share)) : 0;
  }
  return image;
}

}  // namespace

bool is_picture(const Model& model, const std::string& layer) {
  return shape_of(model, layer).size() > 1;
}

void require_picture(const Model& model, const std::string& layer) {
  if (!is_picture(model, layer))
    reject("layer '{}' gives {}, which has no rows and columns. Reshape it, or choose another.",
           layer, format_shape(shape_of(model, layer)));
}

std::vector<std::vector<Image>> pictures_of(StepRunner& runner, const Names& layers,
                                            const MiniBatch& batch) {
  const Pixels order = runner.data.samplers.at(batch.mode).dataset()->pixels == Pixels::bgr
                           ? Pixels::bgr
                           : Pixels::rgb;
  std::vector<std::vector<Image>> all;
  for (const Array& slices : runner.probe(layers, LayerProbe::slice, batch, false)) {
    const Shape& shape = slices.shape;
    const Index size = entries(drop_front(shape));
    std::vector<Image>& pictures = all.emplace_back();
    for (Index sample = 0; sample < shape[0]; ++sample) {
      pictures.push_back(draw(std::span(slices.values).subspan(sample * size, size),
                              shape.end()[-2], shape.back(),
                              shape.size() == 4 && shape[1] == 3 ? order : Pixels::none));
    }
  }
  return all;
}

}  // namespace tilewise
