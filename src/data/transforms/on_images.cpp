#include <cmath>
#include <numbers>
#include <numeric>
#include "data/transforms/planes.hpp"
#include "data/transforms/transform.hpp"

namespace tilewise {

namespace {

using Spec = proto::Transform;

constexpr std::uint64_t max_side = 1 << 14;

struct Size {
  Index height;
  Index width;
};

Size checked_size(std::uint64_t height, std::uint64_t width) {
  if (std::min(height, width) < 1 || std::max(height, width) > max_side)
    reject("it has the size {}x{}. Use sides of 1 to {}.", height, width, max_side);
  return {static_cast<Index>(height), static_cast<Index>(width)};
}

template <class Config> Size size_in(const Config& config) {
  return checked_size(config.height(), config.width());
}

void require_range(double low, double high, double least, std::string_view what) {
  if (!(least <= low && low <= high && std::isfinite(high)))
    reject("its {} goes from {} to {}. Use a range from {} up, in order.", what, low, high, least);
}

Transform on_volume(const std::function<Volume(Volume, Dice&)>& change) {
  return [change](Sample& sample, Draw, Dice& dice) {
    sample.at("samples") = change(sample.at("samples"), dice);
  };
}

Transform on_planes(const std::function<void(Planes&, Dice&)>& change) {
  return on_volume([change](const Volume& image, Dice& dice) {
    Planes planes = planes_of(image);
    change(planes, dice);
    return volume_of(image.name, std::move(planes));
  });
}

Volume cropped(Volume image, Size size, bool is_random, Dice& dice) {
  Box frame = whole_box(image.shape);
  for (const auto& [axis, side] : {std::pair(1, size.height), {2, size.width}}) {
    const Index room = image.shape[axis] - side;
    if (room < 0)
      reject("a crop of {}x{} does not fit the shape {}. Resize or pad it first.", size.height,
             size.width, format_shape(image.shape));
    const Index begin = is_random && !dice.is_plain() ? dice.offset(room) : (room + 1) / 2;
    frame[axis] = {begin, begin + side};
  }
  return framed(std::move(image), frame, 0);
}

Volume resized(const Volume& image, Size size) {
  return volume_of(image.name, resized(planes_of(image), size.height, size.width));
}

Transform crop(Size size, bool is_random) {
  return on_volume(
      [=](Volume image, Dice& dice) { return cropped(std::move(image), size, is_random, dice); });
}

template <class Config> Transform zoomed_crop(const Config& config, bool is_random) {
  return on_volume([is_random, whole = size_in(config),
                    size = checked_size(config.crop_height(), config.crop_width())](
                       const Volume& image, Dice& dice) {
    // The zoom factor is the smaller of the height and width ratios.
    const bool by_height = image.shape[1] * whole.width < image.shape[2] * whole.height;
    const auto zoomed = [&](Index side) {
      return std::max<Index>(
          by_height ? side * image.shape[1] / whole.height : side * image.shape[2] / whole.width,
          1);
    };
    return resized(cropped(image, {zoomed(size.height), zoomed(size.width)}, is_random, dice),
                   size);
  });
}

Transform random_resized_crop(const Spec::RandomResizedCrop& config) {
  using Range = std::pair<double, double>;
  const bool is_set = config.scale_min() != 0;
  const Range share = is_set ? Range(config.scale_min(), config.scale_max()) : Range(0.08, 1);
  const Range aspect = is_set ? Range(config.ar_min(), config.ar_max()) : Range(3.0 / 4, 4.0 / 3);
  require_range(share.first, share.second, 0, "scale");
  require_range(aspect.first, aspect.second, 0.001, "aspect ratio");
  return on_volume([=, size = size_in(config)](const Volume& image, Dice& dice) {
    const auto height = static_cast<double>(image.shape[1]);
    const auto width = static_cast<double>(image.shape[2]);
    for (int attempt = 0; attempt < 10 && !dice.is_plain(); ++attempt) {
      const double area = height * width * dice.between(share.first, share.second);
      const double ratio = dice.between(aspect.first, aspect.second);
      double down = std::floor(std::sqrt(area / ratio));
      double across = std::floor(std::sqrt(area * ratio));
      if (dice.happens(0.5)) std::swap(down, across);
      if (std::min(down, across) >= 1 && down <= height && across <= width)
        return resized(
            cropped(image, {static_cast<Index>(down), static_cast<Index>(across)}, true, dice),
            size);
    }
    const Index side = std::min(image.shape[1], image.shape[2]);
    return resized(cropped(image, {side, side}, false, dice), size);
  });
}

Transform flip(int axis, double probability) {
  if (!(0 <= probability && probability <= 1))
    reject("p is {}. Use a probability from 0 to 1.", probability);
  return on_volume([=](Volume image, Dice& dice) {
    return dice.happens(probability) ? flipped(std::move(image), axis) : image;
  });
}

Transform pad(std::uint64_t pixels) {
  if (pixels > max_side) reject("pad is {}. Use at most {}.", pixels, max_side);
  return on_volume([margin = static_cast<Index>(pixels)](const Volume& image, Dice&) {
    return framed(image,
                  {{0, image.shape[0]},
                   {-margin, image.shape[1] + margin},
                   {-margin, image.shape[2] + margin}},
                  0);
  });
}

void colorize(Planes& planes, Dice& /*dice*/) {
  if (planes.channels == 1)
    planes = {3, planes.height, planes.width,
              joined(joined(planes.values, planes.values), planes.values)};
}

enum class Quality : std::uint8_t { brightness, contrast, saturation };

void adjust(Planes& planes, Quality quality, double factor, Pixels pixels) {
  std::vector<float> base =
      quality == Quality::brightness ? std::vector<float>{0} : grey_of(planes, pixels).values;
  if (quality == Quality::contrast) {
    const double mean =
        std::accumulate(base.begin(), base.end(), 0.0) / static_cast<double>(base.size());
    base = {static_cast<float>(planes.is_rounded ? std::round(mean) : mean)};
  }
  blend(planes, factor, base);
}

Transform adjustment(Quality quality, double factor, Pixels pixels) {
  if (!(factor >= 0 && std::isfinite(factor))) reject("factor is {}. Use 0 or more.", factor);
  return on_planes([=](Planes& planes, Dice&) { adjust(planes, quality, factor, pixels); });
}

Transform color_jitter(const Spec::ColorJitter& config, Pixels pixels) {
  const std::vector<std::tuple<Quality, double, double>> ranges = {
      {Quality::brightness, config.min_brightness_factor(), config.max_brightness_factor()},
      {Quality::contrast, config.min_contrast_factor(), config.max_contrast_factor()},
      {Quality::saturation, config.min_saturation_factor(), config.max_saturation_factor()}};
  for (const auto& [quality, low, high] : ranges) require_range(low, high, 0, "factor");
  return on_planes([=](Planes& planes, Dice& dice) {
    for (auto left = ranges; !left.empty() && !dice.is_plain();) {
      const auto next = left.begin() + dice.offset(std::ssize(left) - 1);
      if (const auto [quality, low, high] = *next; high > 0)
        adjust(planes, quality, dice.between(low, high), pixels);
      left.erase(next);
    }
  });
}

Transform cutout(const Spec::Cutout& config) {
  if (std::min(config.num_holes(), config.length()) < 1 ||
      std::max(config.num_holes(), config.length()) > max_side)
    reject("num_holes is {} and length is {}. Use 1 to {} for each.", config.num_holes(),
           config.length(), max_side);
  return on_planes([holes = config.num_holes(), side = static_cast<Index>(config.length())](
                       Planes& planes, Dice& dice) {
    const Shape shape = {planes.channels, planes.height, planes.width};
    for (std::uint64_t hole = 0; hole < holes && !dice.is_plain(); ++hole) {
      const Index top = dice.offset(planes.height - 1) - side / 2;
      const Index left = dice.offset(planes.width - 1) - side / 2;
      const Box square = intersect(whole_box(shape),
                                   {{0, planes.channels}, {top, top + side}, {left, left + side}});
      for_each_run(shape, square,
                   [&](Interval run) { std::fill_n(&planes.values[run.begin], run.size(), 0); });
    }
  });
}

Transform random_affine(const Spec::RandomAffine& config) {
  require_range(config.rotate_min(), config.rotate_max(), -360, "rotation");
  require_range(config.shear_min(), config.shear_max(), -89, "shear");
  require_range(config.scale_min(), config.scale_max(), config.scale_max() == 0 ? 0 : 0.001,
                "scale");
  if (!(config.shear_max() <= 89 && std::abs(config.translate_h()) <= 1 &&
        std::abs(config.translate_w()) <= 1))
    reject("it shears past 89 degrees, or translates by more than the whole image. Use less.");
  return on_planes([config](Planes& planes, Dice& dice) {
    if (dice.is_plain()) return;
    constexpr double degree = std::numbers::pi / 180;
    const double angle = dice.between(config.rotate_min(), config.rotate_max()) * degree;
    const double sheared = angle + dice.between(config.shear_min(), config.shear_max()) * degree;
    const double scale = or_default(dice.between(config.scale_min(), config.scale_max()), 1);
    const auto height = static_cast<double>(planes.height);
    const auto width = static_cast<double>(planes.width);
    const double y =
        (height - 1) / 2 + std::round(dice.between(-1, 1) * config.translate_h() * height);
    const double x =
        (width - 1) / 2 + std::round(dice.between(-1, 1) * config.translate_w() * width);
    // The inverse of a rotation, shear and scale about the centre, which is then moved to (y, x).
    const double factor = 1 / (scale * std::cos(sheared - angle));
    Affine m = {factor * std::cos(angle),   -factor * std::sin(angle),  0,
                factor * std::sin(sheared), factor * std::cos(sheared), 0};
    m[2] = (height - 1) / 2 - m[0] * y - m[1] * x;
    m[5] = (width - 1) / 2 - m[3] * y - m[4] * x;
    planes = warped(planes, m, planes.height, planes.width);
  });
}

}  // namespace

Transform image_transform(const proto::Transform& spec, Pixels pixels) {
  switch (spec.transform_type_case()) {
    case Spec::kCenterCrop: return crop(size_in(spec.center_crop()), false);
    case Spec::kRandomCrop: return crop(size_in(spec.random_crop()), true);
    case Spec::kResize:
      return on_volume([size = size_in(spec.resize())](const Volume& image, Dice&) {
        return resized(image, size);
      });
    case Spec::kResizedCenterCrop: return zoomed_crop(spec.resized_center_crop(), false);
    case Spec::kRandomResizedCropWithFixedAspectRatio:
      return zoomed_crop(spec.random_resized_crop_with_fixed_aspect_ratio(), true);
    case Spec::kRandomResizedCrop: return random_resized_crop(spec.random_resized_crop());
    case Spec::kVerticalFlip: return flip(1, spec.vertical_flip().p());
    case Spec::kHorizontalFlip: return flip(2, spec.horizontal_flip().p());
    case Spec::kPad: return pad(spec.pad().pad());
    case Spec::kGrayscale:
      return on_planes([=](Planes& planes, Dice&) { planes = grey_of(planes, pixels); });
    case Spec::kColorize: return on_planes(colorize);
    case Spec::kAdjustBrightness:
      return adjustment(Quality::brightness, spec.adjust_brightness().factor(), pixels);
    case Spec::kAdjustContrast:
      return adjustment(Quality::contrast, spec.adjust_contrast().factor(), pixels);
    case Spec::kAdjustSaturation:
      return adjustment(Quality::saturation, spec.adjust_saturation().factor(), pixels);
    case Spec::kColorJitter: return color_jitter(spec.color_jitter(), pixels);
    case Spec::kCutout: return cutout(spec.cutout());
    case Spec::kRandomAffine: return random_affine(spec.random_affine());
    default: return nullptr;
  }
}

}  // namespace tilewise
