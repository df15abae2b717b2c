#pragma once

#include "base/output_files.hpp"
#include "io/formats/encoding.hpp"
#include "io/formats/volume_file.hpp"
#include "io/shared_file.hpp"

namespace tilewise {

/// Uses only the name, since any existing file will be replaced. Nothing if no such file is
/// written.
std::optional<Format> format_to_write(const std::string& path);

/// Call on rank 0. Creates the parent folder. Throws if the format cannot be written or the path
/// must not be replaced. `use` names the volume in error messages.
void reserve_volume(OutputFiles& outputs, const std::string& path, const std::string& use);

/// An array to be written, with the axes that the format's usual Python library is to give it.
struct VolumeHeader {
  Shape shape;
  Encoding encoding;
  /// A format of scans needs it, except for NIfTI. Any other axis is that of the channels.
  std::optional<Geometry> geometry;
  /// A NIfTI file whose header a NIfTI file is to copy, or empty.
  std::string like;
  /// For `OutputFiles::commit`.
  std::string recipe;
};

/// Writes a sharded volume without gathering it on any rank. All calls are collective. An existing
/// file at the path is replaced only when the volume is complete.
class VolumeWriter {
 public:
  VolumeWriter(Communicator& ranks, const OutputFiles& outputs, const std::string& path,
               VolumeHeader header);
  VolumeWriter(const VolumeWriter&) = delete;
  VolumeWriter& operator=(const VolumeWriter&) = delete;
  ~VolumeWriter();

  /// `tile` has the entries of `box`, which may be empty. Together, the ranks' boxes form a box.
  void put(const Volume& tile, const Box& box);
  /// Writes all of a volume of floats that only rank 0 reads, a slab at a time.
  void put_all(const Volume& whole);
  void finish();

 private:
  /// Returns the byte offset of the data.
  Index begin(const std::string& path);
  /// Converts the plain draft, on one rank or on all.
  void pack() const;

  Communicator& ranks_;
  const OutputFiles& outputs_;
  Format format_ = Format::npy;
  VolumeHeader header_;
  /// The axes as they are stored, outermost first.
  AxisOrder order_;
  Index offset_ = 0;
  /// On rank 0. The entries go into `plain_` first, and for some formats are then compressed.
  std::unique_ptr<Draft> plain_;
  std::unique_ptr<Draft> packed_;
  /// The paths of `plain_` and `packed_`, on all ranks.
  std::vector<std::string> drafts_;
  std::unique_ptr<SharedFile> file_;
};

}  // namespace tilewise
