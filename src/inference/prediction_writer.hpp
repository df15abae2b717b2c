#pragma once

#include "data/readers/input.hpp"
#include "inference/tasks.hpp"
#include "inference/tile_store.hpp"
#include "io/volume_writer.hpp"

namespace tilewise {

/// The prediction for all samples of a file, as the network has it: samples, channels, and then
/// maybe the stack's axes of space.
struct PredictionType {
  Shape shape;
  Encoding encoding;
  /// Its one channel has the numbers of classes.
  bool has_classes = false;
};

/// The encoding of class numbers up to `largest`.
inline Encoding encoding_of_classes(Index largest) {
  return largest < 256 ? Encoding{'u', 1} : Encoding{'i', 4};
}

/// Writes a prediction with the axes, directions and geometry of its input, and its preview. All
/// calls are collective. It keeps references to the arguments.
class PredictionWriter {
 public:
  PredictionWriter(Communicator& ranks, const OutputFiles& outputs, const PredictionFile& input,
                   const PredictionTask& task, PredictionType type, Notices& notices);

  /// As `VolumeWriter::put`.
  void put(const Volume& tile, const Box& box);
  /// Instead of tiles. Only rank 0 reads it.
  void put_all(const Volume& prediction);
  void finish();

  /// As the file has it.
  const Shape& shape() const { return written_shape_; }

 private:
  Communicator& ranks_;
  const OutputFiles& outputs_;
  const PredictionFile& input_;
  const PredictionTask& task_;
  PredictionType type_;
  Reorientation back_;
  /// The prediction's axes that the file gets, in the file's order.
  Axes axes_;
  Shape written_shape_;
  std::unique_ptr<VolumeWriter> writer_;
  /// For the preview, on rank 0: where tiles go, or else the whole.
  std::shared_ptr<TileStore> class_tiles_;
  Volume classes_;
};

/// Passes each rank's tile to `take` on rank 0, as floats in row-major order. Empty tiles are left
/// out.
void gather_tiles(Communicator& ranks, const Volume& tile, const Box& box,
                  const std::function<void(const Box&, std::span<const float>)>& take);

}  // namespace tilewise
