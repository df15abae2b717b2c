#pragma once

#include "base/output_files.hpp"
#include "io/formats/encoding.hpp"
#include "io/formats/volume_file.hpp"
#include "io/shared_file.hpp"

namespace tilewise {

bool writes_nifti(const std::string& path);

/// Call on rank 0. Creates the parent folder. Throws if the format cannot be written or the path
/// must not be replaced. `use` names the volume in error messages.
void reserve_volume(OutputFiles& outputs, const std::string& path, const std::string& use);

/// Writes a sharded volume without gathering it on any rank. All calls are collective. An existing
/// file at the path is replaced only when the volume is complete.
class VolumeWriter {
 public:
  /// A NIfTI file copies its geometry from the file at `like`, unless `like` is empty.
  VolumeWriter(Communicator& ranks, const OutputFiles& outputs, const std::string& path,
               Shape shape, Encoding encoding, const std::string& like);
  VolumeWriter(const VolumeWriter&) = delete;
  VolumeWriter& operator=(const VolumeWriter&) = delete;
  ~VolumeWriter();

  /// `tile` has the entries of `box`, which may be empty. Together, the ranks' boxes form a box.
  void put(const Volume& tile, const Box& box);
  void finish();

 private:
  /// Returns the byte offset of the data.
  Index begin(const std::string& path, const std::string& like);

  Communicator& ranks_;
  const OutputFiles& outputs_;
  Format format_ = Format::npy;
  Shape shape_;
  Encoding encoding_;
  /// On rank 0. The entries go into `plain_` first, and for some formats are then compressed.
  std::unique_ptr<Draft> plain_;
  std::unique_ptr<Draft> packed_;
  /// The paths of `plain_` and `packed_`, on all ranks.
  std::vector<std::string> drafts_;
  std::unique_ptr<SharedFile> file_;
};

}  // namespace tilewise
