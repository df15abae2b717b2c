#include "io/volume_writer.hpp"

#include <filesystem>
#include "io/formats/compression.hpp"
#include "io/formats/hdf5.hpp"
#include "io/formats/nifti.hpp"
#include "io/formats/numpy.hpp"
#include "io/formats/raw.hpp"
#include "io/formats/zarr.hpp"

namespace tilewise {

namespace fs = std::filesystem;

namespace {

std::string without_final_slash(const std::string& path) {
  return path.substr(0, path.find_last_not_of('/') + 1);
}

/// Uses only the name, since any existing file will be replaced.
Format format_to_write(const std::string& path) {
  static const std::map<std::string_view, Format> formats = {
      {".npy", Format::npy},   {".h5", Format::hdf5},        {".hdf5", Format::hdf5},
      {".hdf", Format::hdf5},  {".he5", Format::hdf5},       {".zarr", Format::zarr},
      {".nii", Format::nifti}, {".nii.gz", Format::nifti_gz}};
  std::string name = without_final_slash(path);
  for (char& letter : name)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  for (const auto& [suffix, format] : formats) {
    if (name.ends_with(suffix)) return format;
  }
  reject("cannot write '{}'. End the name with .npy, .h5, .zarr, .nii or .nii.gz.", path);
}

}  // namespace

bool writes_nifti(const std::string& path) { return is_nifti(format_to_write(path)); }

void reserve_volume(OutputFiles& outputs, const std::string& path, const std::string& use) {
  const bool is_zarr = format_to_write(path) == Format::zarr;
  const fs::path target = without_final_slash(path);
  if (fs::exists(target) && !(is_zarr ? is_zarr_array(target) : fs::is_regular_file(target)))
    reject("'{}' exists, and is not a volume of that format. Choose another path.", path);
  make_folder(target.parent_path());
  outputs.reserve(target, use, "", is_zarr);
}

VolumeWriter::VolumeWriter(Communicator& ranks, const OutputFiles& outputs, const std::string& path,
                           Shape shape, Encoding encoding, const std::string& like)
    : ranks_(ranks),
      outputs_(outputs),
      format_(format_to_write(path)),
      shape_(std::move(shape)),
      encoding_(encoding) {
  Index offset = 0;
  ranks_.together([&] { offset = begin(without_final_slash(path), like); });
  drafts_ = ranks_.broadcast(drafts_);
  offset = static_cast<Index>(ranks_.combine_all(static_cast<double>(offset), Reduction::max));
  file_ = std::make_unique<SharedFile>(
      ranks_, drafts_[0],
      SharedFile::Array{is_nifti(format_) ? Shape(shape_.rbegin(), shape_.rend()) : shape_,
                        encoding_.size, offset});
}

VolumeWriter::~VolumeWriter() {
  // A failure on one rank aborts the others before they can clean up.
  if (std::uncaught_exceptions() == 0) return;
  std::error_code ignored;
  for (const std::string& path : drafts_) fs::remove_all(path, ignored);
}

Index VolumeWriter::begin(const std::string& path, const std::string& like) {
  std::string header;
  if (format_ == Format::npy) header = npy_header(shape_, encoding_);
  if (is_nifti(format_)) header = nifti_header(shape_, encoding_, like);
  if (ranks_.rank() > 0) return 0;
  plain_ = std::make_unique<Draft>(path);
  drafts_ = {plain_->path()};
  if (format_ == Format::nifti_gz || format_ == Format::zarr) {
    packed_ = std::make_unique<Draft>(path);
    drafts_.push_back(packed_->path());
  }
  if (format_ == Format::zarr) make_folder(drafts_[1]);
  write_durably(drafts_[0], header);
  return format_ == Format::hdf5 ? create_hdf5(drafts_[0], "prediction", shape_, encoding_)
                                 : std::ssize(header);
}

void VolumeWriter::put(const Volume& tile, const Box& box) {
  // NIfTI's first axis varies fastest.
  const bool reverses = is_nifti(format_) && volume(box) > 0;
  const Volume stored = reverses ? reversed(tile) : tile;
  const Box own = volume(box) == 0 ? Box() : reverses ? Box(box.rbegin(), box.rend()) : box;
  file_->put(own, [&](const Box& part) {
    return encode(encoding_, stored.values<double>(within(part, own)));
  });
  file_->check();
}

void VolumeWriter::finish() {
  file_->finish();
  ranks_.together([&] {
    if (format_ == Format::nifti_gz && ranks_.rank() == 0) {
      gzip_file(drafts_[0], drafts_[1]);
      OpenFile(drafts_[1], OpenFile::Access::write).finish();
    }
    if (format_ != Format::zarr) return;
    const Volume whole = raw_volume(drafts_[0], shape_, encoding_,
                                    plain_bytes(std::make_shared<const OpenFile>(drafts_[0])), 0);
    write_zarr(drafts_[1], whole, encoding_, ranks_.rank(), ranks_.size());
  });
  ranks_.on_first_rank([&] {
    if (format_ == Format::zarr) sync_folder(drafts_[1]);
    outputs_.commit(packed_ ? *packed_ : *plain_);
  });
}

}  // namespace tilewise
