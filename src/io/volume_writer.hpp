#pragma once

#include "base/output_files.hpp"
#include "io/formats/encoding.hpp"
#include "io/formats/volume_file.hpp"
#include "io/shared_file.hpp"

namespace tilewise {

bool writes_nifti(const std::string& path);

/// For rank 0. It makes the folder, and rejects a format that cannot be written and a path that a
/// volume must not replace. `use` names the volume in messages.
void reserve_volume(OutputFiles& outputs, const std::string& path, const std::string& use);

/// Writes one volume from the boxes that the ranks hold, of which none gathers it. All ranks make
/// every call together. What was at the path stays there until the volume is whole.
class VolumeWriter {
 public:
  /// A NIfTI file gets the geometry of the one at `like`, unless that is empty.
  VolumeWriter(Communicator& ranks, const OutputFiles& outputs, const std::string& path,
               Shape shape, Encoding encoding, const std::string& like);
  VolumeWriter(const VolumeWriter&) = delete;
  VolumeWriter& operator=(const VolumeWriter&) = delete;
  ~VolumeWriter();

  /// `tile` has the entries of `box`, which may be empty. Together, the ranks' boxes form a box.
  void put(const Volume& tile, const Box& box);
  void finish();

 private:
  /// Returns where the entries begin.
  Index begin(const std::string& path, const std::string& like);

  Communicator& ranks_;
  const OutputFiles& outputs_;
  Format format_ = Format::npy;
  Shape shape_;
  Encoding encoding_;
  /// On rank 0. The entries go into `plain_` first, and for some formats are then compressed.
  std::unique_ptr<Draft> plain_;
  std::unique_ptr<Draft> packed_;
  /// Their paths, on all ranks.
  std::vector<std::string> drafts_;
  std::unique_ptr<SharedFile> file_;
};

}  // namespace tilewise
