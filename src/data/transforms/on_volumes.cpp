#include <cmath>
#include <mutex>
#include "base/text.hpp"
#include "data/transforms/foreground.hpp"

namespace tilewise {

namespace {

using Spec = proto::Transform;

template <class Rule> Transform on_entries(Rule rule) {
  return [rule](Sample& sample, Draw, Dice&) {
    sample.at("samples") = changed(sample.at("samples"), rule);
  };
}

std::vector<double> parse_list(const std::string& text, std::string_view field) {
  std::vector<double> numbers;
  for (const std::string& word : words(text)) {
    const std::optional<double> number = parse_number(word);
    if (!number || !std::isfinite(*number))
      reject("{} is \"{}\". Give one number per channel, between spaces.", field, text);
    numbers.push_back(*number);
  }
  return numbers;
}

/// The entries are divided by `unit` first.
template <class Config> Transform normalize(const Config& config, double unit) {
  const std::vector<double> means = parse_list(config.means(), "means");
  const std::vector<double> deviations = parse_list(config.stddevs(), "stddevs");
  if (means.size() != deviations.size() || std::ranges::count(deviations, 0) > 0)
    reject("it has {} means and the stddevs [{}]. Give as many of each, and no stddev of 0.",
           means.size(), fmt::join(deviations, ", "));
  return [=](Sample& sample, Draw, Dice&) {
    Volume& source = sample.at("samples");
    if (source.shape[0] != std::ssize(means))
      reject("it has {} means, but the shape is {}. Give one per channel.", means.size(),
             format_shape(source.shape));
    source.read = [=, read = std::move(source.read)](const Box& box, const Landing& landing) {
      read(box, landing);
      for (Box plane = box; plane[0].begin < box[0].end; ++plane[0].begin) {
        const Index channel = plane[0].begin;
        plane[0].end = channel + 1;
        landing.of(plane, box)
            .change(shape_of(plane),
                    [mean = means[channel] * unit, factor = 1 / (deviations[channel] * unit)](
                        double x) { return (x - mean) * factor; });
      }
    };
  };
}

struct Moments {
  double mean;
  double deviation;
};

/// Excludes padding. Reads in slabs to bound memory use.
Moments measure(const Volume& source) {
  const Box box = volume(source.unpadded) > 0 ? source.unpadded : whole_box(source.shape);
  // Subtracting the first entry avoids cancellation when the mean is large.
  std::optional<double> centre;
  double sum = 0;
  double squares = 0;
  for_each_slab(box, source.order, Index{1} << 21, [&](const Box& slab) {
    const std::vector<double> values = source.values<double>(slab);
    const double origin = centre.emplace(centre.value_or(values[0]));
    for (const double x : values) {
      sum += x - origin;
      squares += (x - origin) * (x - origin);
    }
  });
  const auto count = static_cast<double>(volume(box));
  const double deviation = std::sqrt(std::max(squares / count - sum / count * sum / count, 0.0));
  return {centre.value_or(0) + sum / count, or_default(deviation, 1)};
}

Transform sample_normalize(bool is_stable) {
  struct Memory {
    std::mutex guard;
    std::map<Index, Moments> known;
  };
  return [is_stable, memory = std::make_shared<Memory>()](Sample& sample, Draw draw, Dice&) {
    Volume& target = sample.at("samples");
    target.read = [=, source = target, known = std::optional<Moments>()](
                      const Box& box, const Landing& landing) mutable {
      if (const std::scoped_lock lock(memory->guard); memory->known.contains(draw.sample))
        known = memory->known[draw.sample];
      const Moments moments = known.emplace(known ? Moments(*known) : measure(source));
      if (const std::scoped_lock lock(memory->guard); is_stable)
        memory->known[draw.sample] = moments;
      source.read(box, landing);
      landing.change(shape_of(box),
                     [=](double x) { return (x - moments.mean) / moments.deviation; });
    };
  };
}

Transform intensity_window(const Spec::IntensityWindow& config) {
  const double low = config.min();
  const double width = config.max() - low;
  if (!(width > 0 && std::isfinite(width)))
    reject("min is {} and max is {}. Make min the smaller.", low, config.max());
  return on_entries([=](double x) { return std::clamp((x - low) / width, 0.0, 1.0); });
}

/// Applies `move` to the sample and each field of the same spatial shape, so labels stay aligned.
void move_together(Sample& sample, const std::function<Volume(Volume, bool is_sample)>& move) {
  const Shape space = drop_front(sample.at("samples").shape);
  for (auto& [field, part] : sample) {
    if (field == "samples" || (!space.empty() && drop_front(part.shape) == space)) {
      part = move(std::move(part), field == "samples");
    } else if (part.shape.size() > 1 || (space.size() > 1 && entries(space) > 1 &&
                                         entries(part.shape) % entries(space) == 0)) {
      reject(
          "the {} of shape {} cannot move along with a sample's {}. Give them the same axes of "
          "space, with the volumes reader.",
          field, format_shape(part.shape), format_shape(space));
    }
  }
}

Transform crop_or_pad(const Spec::CropOrPad& config, bool is_stable) {
  const Shape size(config.size().begin(), config.size().end());
  if (size.empty() || std::ranges::min(size) < 1)
    reject("size is [{}]. Give a positive extent for each axis of space.", fmt::join(size, ", "));
  require_sane_shape(size, "size");
  const double share = config.foreground();
  if (!(share >= 0 && share <= 1) || (share > 0 && !config.random()))
    reject("foreground is {}. Use a share from 0 to 1, and set random.", share);
  return [size, share, is_random = config.random(), value = config.value(),
          foreground = std::make_shared<Foreground>(is_stable)](Sample& sample, Draw draw,
                                                                Dice& dice) {
    const Shape shape = sample.at("samples").shape;
    const int first = count_of(shape) - count_of(size);
    if (first < (shape.size() > 1 ? 1 : 0))
      reject(
          "size has {} extents, but the shape is {}, with the channels first. Give one for each "
          "axis of space.",
          size.size(), format_shape(shape));
    Box frame;
    for (int axis = first; axis < count_of(shape); ++axis) {
      const Index wanted = size[axis - first];
      const Index room = shape[axis] - wanted;
      const Index begin = dice.offset(std::abs(room)) * (room < 0 ? -1 : 1);
      frame.push_back(is_random ? Interval{begin, begin + wanted}
                                : centred_frame(shape[axis], wanted));
    }
    if (share > 0 && dice.happens(share)) {
      const Position centre = foreground->pick(sample, draw.sample, dice);
      for (int axis = first; axis < count_of(centre); ++axis) {
        const Index wanted = size[axis - first];
        if (wanted > shape[axis]) continue;
        const Index begin = std::clamp<Index>(centre[axis] - wanted / 2, 0, shape[axis] - wanted);
        frame[axis - first] = {begin, begin + wanted};
      }
    }
    move_together(sample, [&](Volume part, bool is_sample) {
      Box whole = whole_box(part.shape);
      std::ranges::copy(frame, whole.begin() + first);
      return framed(std::move(part), whole, is_sample ? value : 0);
    });
  };
}

Transform random_flip(const Spec::RandomFlip& config) {
  return [listed = Axes(config.axes().begin(), config.axes().end())](Sample& sample, Draw,
                                                                     Dice& dice) {
    const int space = count_of(sample.at("samples").shape) - 1;
    for (const int axis : listed.empty() ? axis_range(0, std::max(space, 1)) : listed) {
      if (axis < 0 || axis >= space)
        reject("there is no axis {}: the sample has {} after its channels, counted from 0.", axis,
               space);
      const bool flips = dice.happens(0.5);
      move_together(sample, [&](Volume part, bool) {
        return flips ? flipped(std::move(part), 1 + axis) : part;
      });
    }
  };
}

}  // namespace

Transform volume_transform(const proto::Transform& spec, bool is_stable) {
  switch (spec.transform_type_case()) {
    case Spec::kScale:
      return on_entries([factor = spec.scale().scale()](double x) { return x * factor; });
    case Spec::kToLbannLayout: return on_entries([](double x) { return x / 255; });
    case Spec::kNormalize: return normalize(spec.normalize(), 1);
    case Spec::kNormalizeToLbannLayout: return normalize(spec.normalize_to_lbann_layout(), 255);
    case Spec::kSampleNormalize: return sample_normalize(is_stable);
    case Spec::kIntensityWindow: return intensity_window(spec.intensity_window());
    case Spec::kCropOrPad: return crop_or_pad(spec.crop_or_pad(), is_stable);
    case Spec::kRandomFlip: return random_flip(spec.random_flip());
    default: refuse("this transform");
  }
}

}  // namespace tilewise
