#include "io/volume_writer.hpp"

#include <unistd.h>
#include <filesystem>
#include "io/formats/compression.hpp"
#include "io/formats/hdf5.hpp"
#include "io/formats/nifti.hpp"
#include "io/formats/numpy.hpp"
#include "io/formats/raw.hpp"
#include "io/formats/zarr.hpp"

namespace tilewise {

namespace fs = std::filesystem;

void require_volume_path(const std::string& path) {
  const Format format = format_of(path);
  if (format == Format::npz || format == Format::image)
    reject("cannot write '{}'. End the name with .npy, .h5, .zarr, .nii or .nii.gz.", path);
  if (fs::exists(path) &&
      !(format == Format::zarr ? is_zarr_array(path) : fs::is_regular_file(path)))
    reject("'{}' exists, and is not a volume of that format. Choose another path.", path);
}

VolumeWriter::VolumeWriter(Communicator& ranks, std::string path, Shape shape, Encoding encoding,
                           const std::string& like)
    : ranks_(ranks),
      path_(path.erase(path.find_last_not_of('/') + 1)),
      format_(format_of(path_)),
      shape_(std::move(shape)),
      encoding_(encoding),
      draft_(ranks.broadcast(fmt::format("{}.{}.part", path_, getpid()))),
      packed_(draft_ + ".packed") {
  try {
    ranks_.together([&] { begin(like); });
  } catch (...) {
    remove_drafts();
    throw;
  }
  offset_ = static_cast<Index>(ranks_.combine_all(static_cast<double>(offset_), Reduction::max));
}

VolumeWriter::~VolumeWriter() {
  // A rank that fails alone ends the others without their tidying up.
  if (ranks_.rank() == 0 || std::uncaught_exceptions() > 0) remove_drafts();
}

void VolumeWriter::remove_drafts() const {
  std::error_code ignored;
  for (const std::string& path : {draft_, packed_}) fs::remove_all(path, ignored);
}

void VolumeWriter::begin(const std::string& like) {
  std::string header;
  if (format_ == Format::npy) header = npy_header(shape_, encoding_);
  if (is_nifti(format_)) header = nifti_header(shape_, encoding_, like);
  if (ranks_.rank() > 0) return;
  remove_drafts();
  make_folder(fs::path(path_).parent_path());
  OpenFile(draft_, OpenFile::Access::write).write(0, header);
  offset_ = format_ == Format::hdf5 ? create_hdf5(draft_, "prediction", shape_, encoding_)
                                    : std::ssize(header);
  if (format_ == Format::zarr) make_folder(packed_);
}

void VolumeWriter::put(const Volume& tile, const Box& box) {
  ranks_.together([&] {
    if (volume(box) == 0) return;
    const OpenFile file(draft_, OpenFile::Access::write);
    const auto write = [&](Index offset, std::string_view bytes) {
      file.write(offset_ + offset, bytes);
    };
    if (is_nifti(format_)) {
      encode_runs(reversed(tile), {box.rbegin(), box.rend()}, {shape_.rbegin(), shape_.rend()},
                  encoding_, write);
    } else {
      encode_runs(tile, box, shape_, encoding_, write);
    }
  });
}

void VolumeWriter::finish() {
  ranks_.together([&] { OpenFile(draft_, OpenFile::Access::write).sync(); });
  ranks_.together([&] {
    if (format_ == Format::nifti_gz && ranks_.rank() == 0) gzip_file(draft_, packed_);
    if (format_ != Format::zarr) return;
    const Volume whole = raw_volume(draft_, shape_, encoding_,
                                    plain_bytes(std::make_shared<const OpenFile>(draft_)), 0);
    write_zarr(packed_, whole, encoding_, ranks_.rank(), ranks_.size());
  });
  ranks_.together([&] {
    if (ranks_.rank() > 0) return;
    const std::string whole = fs::exists(packed_) ? packed_ : draft_;
    OpenFile(whole).sync();
    if (format_ == Format::zarr && fs::exists(path_)) {
      fs::remove(draft_);
      fs::rename(path_, draft_);
    }
    fs::rename(whole, path_);
  });
}

}  // namespace tilewise
