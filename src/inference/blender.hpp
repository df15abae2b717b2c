#pragma once

#include "backend/backend.hpp"
#include "compiler/paging.hpp"
#include "inference/half_sums.hpp"
#include "inference/interpolation.hpp"
#include "inference/tile_store.hpp"
#include "inference/windows.hpp"

namespace tilewise {

/// What the sums take of memory at most, unless there is a limit.
inline constexpr Index usual_blending_bytes = Index{256} << 20;

/// What becomes of the weighted means of the windows' outputs, in this order.
struct Readout {
  /// Resizes each axis of space from the grid of the windows to that of the result.
  std::vector<Interpolation> axes;
  /// If not empty, the network's last layer: a matrix of outputs by channels, and its biases. It
  /// commutes with means, so the windows need only bring its fewer inputs.
  std::vector<float> head;
  std::vector<float> head_biases;
  /// The result is the number of the greatest output.
  bool picks_classes = false;
  /// If not empty, it is instead the label of the last output that is above 0, or else 0.
  std::vector<float> region_labels;
  /// Each pass is a fold of `HalfSums`, with a head of its own, and the resized means are rounded.
  bool sums_in_half = false;
};

/// Blends the outputs of sliding windows as they come. The result is cut into blocks, each of which
/// has a sum only from the first window that reaches it to the last. Sums that do not fit in memory
/// wait in a scratch file.
class Blender {
 public:
  /// Each window comes `passes` times, with `channels` for each voxel. The result goes into
  /// `store`, at index `sample` of its first axis.
  Blender(WindowGrid windows, Readout readout, Index channels, Index passes, Index memory_bytes,
          std::shared_ptr<TileStore> store, Index sample);

  /// Takes the next pass of the present window, with the channels last. It is flipped along
  /// `flips`.
  void add(const float* outputs, const Axes& flips);

 private:
  struct Block {
    Box outputs;
    /// What those are interpolated from.
    Box inputs;
  };

  void cut_blocks();
  std::vector<int> blocks_of(Index window) const;
  /// A sum of floats has the channels of all voxels, and then their weights.
  void accumulate(const Block& block, const Box& window, const float* outputs, const Axes& flips,
                  Index pass, std::byte* sums) const;
  void finish(const Block& block, std::byte* sums) const;
  /// Writes one plane's results, `pitch` apart for each output.
  void read_out(std::vector<float> means, Index channels, float* results, Index pitch) const;

  /// These have three axes of space, of which the first `padding_` are added.
  WindowGrid windows_;
  Readout readout_;
  int padding_;
  Index channels_;
  Index passes_;
  std::optional<HalfSums> half_sums_;
  std::shared_ptr<TileStore> store_;
  Index sample_;
  /// For each axis, the blocks' ranges of outputs.
  std::array<std::vector<Interval>, 3> ranges_;
  std::vector<Block> blocks_;
  /// For each block, the passes that have reached it, and that will in all.
  std::vector<std::pair<Index, Index>> visits_;
  /// A step adds one pass to one block.
  PagedSteps steps_;
  Paging paging_;
  Memory memory_;
  std::unique_ptr<ScratchFile> file_;
  Index passes_done_ = 0;
  Index steps_done_ = 0;
};

}  // namespace tilewise
