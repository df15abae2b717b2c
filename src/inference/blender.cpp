#include "inference/blender.hpp"

#include <cmath>
#include <set>

#include "backend/cpu/gemm.hpp"
#include "backend/cpu/memory.hpp"
#include "base/tasks.hpp"
#include "base/text.hpp"
#include "runtime/paging.hpp"

namespace tilewise {
namespace {

/// A block has at most about so many voxels, on either grid, and so many entries.
constexpr double most_block_voxels = 1 << 15;
constexpr double most_block_entries = 1 << 21;

/// Ranges of outputs that end where windows begin and end, so that a block's sum lives no longer
/// than its voxels' would.
std::vector<Interval> block_ranges(const Interpolation& axis, const Position& starts, Index size,
                                   Index side) {
  std::set<Index> edges;
  for (const Index start : starts) edges.insert({start, start + size});
  std::vector<Interval> ranges;
  for (Index begin = 0, end = 1; begin < axis.outputs(); begin = end++) {
    const Interval first = axis.reach({begin, end});
    const auto edge = edges.lower_bound(first.end);
    const Index limit = std::min(edge == edges.end() ? axis.inputs() : *edge, first.begin + side);
    while (end < axis.outputs() && end - begin < side && axis.reach({begin, end + 1}).end <= limit)
      ++end;
    ranges.push_back({begin, end});
  }
  return ranges;
}

}  // namespace

Blender::Blender(WindowGrid windows, Readout readout, Index channels, Index passes,
                 Index memory_bytes, std::shared_ptr<TileStore> store, Index sample)
    : windows_(std::move(windows)),
      readout_(std::move(readout)),
      padding_(3 - count_of(windows_.size)),
      channels_(channels),
      passes_(passes),
      store_(std::move(store)),
      sample_(sample) {
  windows_.size.insert(windows_.size.begin(), padding_, 1);
  windows_.starts.insert(windows_.starts.begin(), padding_, {0});
  readout_.axes.insert(readout_.axes.begin(), padding_, {1, 1, 0});
  cut_blocks();
  if (readout_.sums_in_half)
    half_sums_.emplace(passes, channels, std::exchange(readout_.head, {}), readout_.head_biases);
  const Index voxel_bytes =
      half_sums_ ? half_sums_->voxel_bytes() : (channels + 1) * Index{sizeof(float)};
  visits_.resize(blocks_.size());
  for (const Block& block : blocks_)
    steps_.buffer_bytes.push_back(volume(block.inputs) * voxel_bytes);
  for (Index window = 0; window < windows_.count(); ++window) {
    const std::vector<int> reached = blocks_of(window);
    for (Index pass = 0; pass < passes; ++pass) {
      for (const int block : reached) {
        steps_.uses.push_back({block, true});
        steps_.end_step();
        ++visits_[block].second;
      }
    }
  }
  std::optional<Paging> paging = plan_paging(steps_, memory_bytes);
  if (!paging)
    reject("blending needs {}, but the memory limit leaves it {}. Raise the limit.",
           format_bytes(std::ranges::max(steps_.buffer_bytes)), format_bytes(memory_bytes));
  paging_ = std::move(*paging);
  file_ = std::make_unique<ScratchFile>(paging_.scratch_bytes);
  memory_ = cpu::allocate_on_host(paging_.memory_bytes);
}

void Blender::cut_blocks() {
  const auto long_axes = std::max<Index>(3 - std::ranges::count(windows_.size, 1), 1);
  const auto width = static_cast<double>(std::max(channels_, std::ssize(readout_.head_biases)));
  const double voxels = std::min(most_block_voxels, most_block_entries / width);
  const Index side =
      std::max<Index>(std::lround(std::pow(voxels, 1 / static_cast<double>(long_axes))), 1);
  for (int axis = 0; axis < 3; ++axis)
    ranges_[axis] =
        block_ranges(readout_.axes[axis], windows_.starts[axis], windows_.size[axis], side);
  for_each_position({std::ssize(ranges_[0]), std::ssize(ranges_[1]), std::ssize(ranges_[2])},
                    [&](const Position& at) {
                      Block& block = blocks_.emplace_back();
                      for (int axis = 0; axis < 3; ++axis) {
                        block.outputs.push_back(ranges_[axis][at[axis]]);
                        block.inputs.push_back(readout_.axes[axis].reach(block.outputs.back()));
                      }
                    });
}

std::vector<int> Blender::blocks_of(Index window) const {
  const Box box = windows_.box(window);
  std::vector<int> blocks = {0};
  for (int axis = 0; axis < 3; ++axis) {
    Axes reached;
    for (int i = 0; i < count_of(ranges_[axis]); ++i) {
      if (!intersect(readout_.axes[axis].reach(ranges_[axis][i]), box[axis]).empty())
        reached.push_back(i);
    }
    for (const int outer : std::exchange(blocks, {})) {
      for (const int i : reached) blocks.push_back(outer * count_of(ranges_[axis]) + i);
    }
  }
  return blocks;
}

void Blender::add(const float* outputs, const Axes& flips) {
  ensure(passes_done_ < windows_.count() * passes_, "a blender gets too many windows");
  const Index pass = passes_done_ % passes_;
  const Index window = passes_done_++ / passes_;
  for (const int block : blocks_of(window)) {
    page_for(steps_done_, paging_, *file_, memory_.get());
    std::byte* const sums = memory_.get() + steps_.uses[steps_done_++].offset;
    auto& [done, all] = visits_[block];
    if (done++ == 0) std::fill_n(sums, steps_.buffer_bytes[block], std::byte{0});
    accumulate(blocks_[block], windows_.box(window), outputs, flips, pass, sums);
    if (done == all) finish(blocks_[block], sums);
  }
}

void Blender::accumulate(const Block& block, const Box& window, const float* outputs,
                         const Axes& flips, Index pass, std::byte* bytes) const {
  ensure(!half_sums_ || flips.empty(), "sums in half take the mean of the mirror images");
  auto* const sums = reinterpret_cast<float*>(bytes);
  const Box part = intersect(block.inputs, window);
  const Strides in_window = row_major_strides(windows_.size);
  const Strides in_block = row_major_strides(shape_of(block.inputs));
  Position corner = corner_of(within(part, window));
  const float* weights = windows_.weights.data() + dot(corner, in_window);
  Strides steps = in_window;
  for (const int flip : flips) {
    const int axis = padding_ + flip;
    corner[axis] = windows_.size[axis] - 1 - corner[axis];
    steps[axis] *= -1;
  }
  const Index channels = channels_;
  outputs += dot(corner, in_window) * channels;
  const Index first = dot(corner_of(within(part, block.inputs)), in_block);
  float* totals = sums + volume(block.inputs) * channels;
  const Shape shape = shape_of(part);
  share_tasks(shape[0], [&](Index d) {
    for (Index h = 0; h < shape[1]; ++h) {
      if (half_sums_) {
        const Index row = d * in_window[0] + h * in_window[1];
        half_sums_->add(
            pass, outputs + row * channels, weights + row, shape[2],
            bytes + (first + d * in_block[0] + h * in_block[1]) * half_sums_->voxel_bytes());
        continue;
      }
      for (Index w = 0; w < shape[2]; ++w) {
        const float weight = weights[d * in_window[0] + h * in_window[1] + w];
        const float* terms = outputs + (d * steps[0] + h * steps[1] + w * steps[2]) * channels;
        const Index voxel = first + d * in_block[0] + h * in_block[1] + w;
        float* own = sums + voxel * channels;
#pragma omp simd
        for (Index i = 0; i < channels; ++i) own[i] += weight * terms[i];
        totals[voxel] += weight;
      }
    }
  });
}

void Blender::finish(const Block& block, std::byte* bytes) const {
  const Shape from = shape_of(block.inputs);
  const Shape to = shape_of(block.outputs);
  const Index channels = half_sums_ ? half_sums_->outputs() : channels_;
  std::vector<float> widened_means(half_sums_ ? entries(from) * channels : 0);
  float* const sums = half_sums_ ? widened_means.data() : reinterpret_cast<float*>(bytes);
  const float* totals = sums + entries(from) * channels;
  share_tasks(from[0], [&](Index d) {
    if (half_sums_) {
      const Index plane = from[1] * from[2];
      return half_sums_->find_means(bytes + d * plane * half_sums_->voxel_bytes(), plane,
                                    sums + d * plane * channels);
    }
    for (Index voxel = d * from[1] * from[2]; voxel < (d + 1) * from[1] * from[2]; ++voxel) {
      const float total = totals[voxel];
#pragma omp simd
      for (Index i = 0; i < channels; ++i) sums[voxel * channels + i] /= total;
    }
  });
  const Index outputs = readout_.head.empty() ? channels : std::ssize(readout_.head_biases);
  const Index written = readout_.picks_classes ? 1 : outputs;
  std::vector<float> results(written * entries(to));
  share_tasks(to[0], [&](Index d) {
    const auto& axes = readout_.axes;
    const Index plane = block.outputs[0].begin + d;
    std::vector<float> means =
        axes[0].apply(sums, 1, block.inputs[0], from[1] * from[2] * channels, {plane, plane + 1});
    if (!axes[1].is_identity())
      means = axes[1].apply(means.data(), 1, block.inputs[1], from[2] * channels, block.outputs[1]);
    if (!axes[2].is_identity())
      means = axes[2].apply(means.data(), to[1], block.inputs[2], channels, block.outputs[2]);
    if (half_sums_) round_to_half(means);
    read_out(std::move(means), channels, &results[d * to[1] * to[2]], entries(to));
  });
  store_->put(joined(Box{{sample_, sample_ + 1}, {0, written}},
                     Box(block.outputs.begin() + padding_, block.outputs.end())),
              results);
}

void Blender::read_out(std::vector<float> means, Index channels, float* results,
                       Index pitch) const {
  const Index voxels = std::ssize(means) / channels;
  Index count = channels;
  if (!readout_.head.empty()) {
    count = std::ssize(readout_.head_biases);
    std::vector<float> outputs(voxels * count);
    for (Index voxel = 0; voxel < voxels; ++voxel)
      std::ranges::copy(readout_.head_biases, &outputs[voxel * count]);
    cpu::gemm({voxels, count, channels_, {channels_, 1}, {1, channels_}, {count, 1}, true},
              means.data(), readout_.head.data(), outputs.data());
    means = std::move(outputs);
  }
  for (Index voxel = 0; voxel < voxels; ++voxel) {
    const float* own = &means[voxel * count];
    if (!readout_.picks_classes) {
      for (Index i = 0; i < count; ++i) results[i * pitch + voxel] = own[i];
      continue;
    }
    float greatest = own[0];
    int not_numbers = 0;
#pragma omp simd reduction(max : greatest) reduction(| : not_numbers)
    for (Index i = 0; i < count; ++i) {
      greatest = own[i] > greatest ? own[i] : greatest;
      not_numbers |= static_cast<int>(std::isnan(own[i]));
    }
    if (not_numbers != 0)
      reject(
          "the network gives NaN, so there is no greatest class. Check the scan and the weights "
          "for NaN and infinities.");
    if (readout_.region_labels.empty())
      results[voxel] = static_cast<float>(std::find(own, own + count, greatest) - own);
    for (Index i = 0; i < std::ssize(readout_.region_labels); ++i) {
      if (own[i] > 0) results[voxel] = readout_.region_labels[i];
    }
  }
}

}  // namespace tilewise
