#pragma once

#include "comm/communicator.hpp"
#include "io/formats/encoding.hpp"
#include "io/formats/volume_file.hpp"

namespace tilewise {

/// Rejects a format that cannot be written, and a path that a volume must not replace.
void require_volume_path(const std::string& path);

/// Writes one volume from the boxes that the ranks hold, and gathers nothing. All ranks make every
/// call together. What was at the path stays there until the volume is whole.
class VolumeWriter {
 public:
  /// A NIfTI file gets the geometry of the one at `like`, unless that is empty.
  VolumeWriter(Communicator& ranks, std::string path, Shape shape, Encoding encoding,
               const std::string& like);
  VolumeWriter(const VolumeWriter&) = delete;
  VolumeWriter& operator=(const VolumeWriter&) = delete;
  ~VolumeWriter();

  /// `tile` has the entries of `box`, which may be empty.
  void put(const Volume& tile, const Box& box);
  void finish();

 private:
  void begin(const std::string& like);
  void remove_drafts() const;

  Communicator& ranks_;
  std::string path_;
  Format format_;
  Shape shape_;
  Encoding encoding_;
  /// The entries go here first, uncompressed and from `offset_` on.
  std::string draft_;
  Index offset_ = 0;
  /// The draft once it is compressed.
  std::string packed_;
};

}  // namespace tilewise
