#include "data/transforms/transform.hpp"

namespace tilewise {

void add_transforms(const proto::Reader& reader, RandomStream stream, Dataset& dataset) {
  std::vector<std::pair<std::string, Transform>> steps;
  Pixels pixels = dataset.pixels;
  bool is_stable = dataset.is_stable;
  for (const proto::Transform& spec : reader.transforms()) {
    const std::string kind = choice_of(spec).name;
    if (kind.empty()) reject("a transform has no kind. Add one, such as 'scale {{ scale: 2 }}'.");
    if (spec.has_scale() && !dataset.open && steps.empty()) {
      dataset.fields["samples"] = scaled(dataset.fields["samples"], spec.scale().scale());
      continue;
    }
    const std::string place = fmt::format("transform '{}'", kind);
    in_context(place, [&] {
      const Transform on_image = image_transform(spec, pixels);
      const bool ends_pixels = kind.ends_with("lbann_layout");
      if ((on_image || ends_pixels) && pixels == Pixels::none)
        reject(
            "it works on the bytes of the cifar10 and imagenet readers, before a layout transform. "
            "Move or remove it.");
      steps.emplace_back(place, on_image ? on_image : volume_transform(spec, is_stable));
      if (ends_pixels) pixels = Pixels::none;
      is_stable = is_stable && !on_image && !spec.has_random_flip() && !spec.crop_or_pad().random();
    });
  }
  if (pixels != Pixels::none)
    reject(
        "it has no layout transform. Add transforms {{ to_lbann_layout {{}} }}, which divides by "
        "255.");
  if (steps.empty()) return;
  make_openable(dataset);
  dataset.open = [steps, stream, open = std::move(dataset.open)](Draw draw) {
    Sample sample = open(draw);
    const std::string name = sample.at("samples").name;
    for (int i = 0; i < count_of(steps); ++i) {
      Dice dice({stream.bits(0, i)}, draw);
      in_context(fmt::format("sample {} of {}: {}", draw.sample, name, steps[i].first),
                 [&] { steps[i].second(sample, draw, dice); });
    }
    return sample;
  };
}

}  // namespace tilewise
