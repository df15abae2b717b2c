#include "data/transforms/foreground.hpp"

namespace tilewise {
namespace {

/// Of each class of each sample.
constexpr Index most_foreground_voxels = 256;

}  // namespace

Foreground::Voxels Foreground::search(const Volume& labels) {
  struct Reservoir {
    Index seen = 0;
    std::vector<Index> kept;
  };
  std::map<std::pair<Index, float>, Reservoir> classes;
  const Strides strides = select(row_major_strides(labels.shape), labels.order);
  const Volume stored = rearranged(labels, labels.order);
  const auto channel_axis = std::ranges::find(labels.order, 0) - labels.order.begin();
  const RandomStream stream{};
  for_each_slab(
      whole_box(stored.shape), row_major_order(count_of(strides)), Index{1} << 21,
      [&](const Box& slab) {
        const Index corner = dot(corner_of(slab), strides);
        const Shape shape = shape_of(slab);
        Position at(shape.size(), 0);
        for (const float label : stored.values<float>(slab)) {
          if (label > 0) {
            auto& [seen, kept] = classes[{slab[channel_axis].begin + at[channel_axis], label}];
            const Index place = seen < most_foreground_voxels
                                    ? seen
                                    : static_cast<Index>(stream.bits(0, seen) % (seen + 1));
            if (seen++ < most_foreground_voxels) kept.emplace_back();
            if (place < most_foreground_voxels) kept[place] = corner + dot(at, strides);
          }
          advance(at, shape);
        }
      });
  Voxels voxels;
  for (auto& [label, reservoir] : classes) voxels.push_back(std::move(reservoir.kept));
  return voxels;
}

Position Foreground::pick(const Sample& sample, Index number, Dice& dice) {
  const auto field = sample.find(sample.contains("labels") ? "labels" : "label_reconstruction");
  if (field == sample.end() ||
      drop_front(field->second.shape) != drop_front(sample.at("samples").shape))
    reject("foreground needs a label for each voxel. Give the reader such labels, or remove it.");
  std::unique_lock lock(guard_);
  std::shared_ptr<const Voxels> voxels = known_[number];
  lock.unlock();
  if (!voxels) voxels = std::make_shared<const Voxels>(search(field->second));
  lock.lock();
  if (is_stable_) known_[number] = voxels;
  if (voxels->empty()) return {};
  const std::vector<Index>& own = (*voxels)[dice.offset(std::ssize(*voxels) - 1)];
  Index entry = own[dice.offset(std::ssize(own) - 1)];
  const Shape& shape = field->second.shape;
  Position position(shape.size());
  for (int axis = count_of(shape) - 1; axis >= 0; entry /= shape[axis--])
    position[axis] = entry % shape[axis];
  return position;
}

}  // namespace tilewise
