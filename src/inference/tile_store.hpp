#pragma once

#include <mutex>

#include "base/scratch_file.hpp"
#include "io/formats/encoding.hpp"

namespace tilewise {

/// An array that is written tile by tile, and then read by any box. A large one is on disk.
class TileStore : public std::enable_shared_from_this<TileStore> {
 public:
  /// It holds floats, or with `Encoding{'u', 1}` bytes. Only a `shared_ptr` may own it.
  TileStore(std::string name, Shape shape, Encoding encoding = {});

  /// Tiles are row-major, and either equal or disjoint. Any thread may call it.
  void put(const Box& box, std::span<const float> values);
  /// For when all tiles are there.
  Volume volume() const;

 private:
  std::string name_;
  Shape shape_;
  Encoding encoding_;
  std::mutex guard_;
  /// By their corners: each tile, and its offset in bytes.
  std::map<Position, std::pair<Box, Index>> tiles_;
  Index end_ = 0;
  std::vector<std::byte> memory_;
  std::optional<ScratchFile> file_;
};

/// A copy in float of which any box is quick to read. It reads `source` once, in its own order.
Volume staged(const Volume& source);

}  // namespace tilewise
