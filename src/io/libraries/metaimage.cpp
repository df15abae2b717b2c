#include <metaImage.h>

#include <filesystem>
#include <fstream>
#include <iostream>
#include <mutex>
#include <sstream>

#include <absl/cleanup/cleanup.h>

#include "base/text.hpp"
#include "io/formats/raw.hpp"
#include "io/libraries/libraries.hpp"

namespace tilewise::libraries {
namespace {

/// Runs a call of the library, which prints its complaints, and throws the first of them.
void call_metaio(const std::string& path, const std::function<bool()>& succeeds) {
  static std::mutex guard;
  const std::scoped_lock lock(guard);
  const std::ostringstream complaints;
  const absl::Cleanup restore = [before = std::cerr.rdbuf(complaints.rdbuf())] {
    std::cerr.rdbuf(before);
  };
  if (succeeds()) return;
  const std::string text = complaints.str();
  std::string_view lines = text;
  reject("cannot read '{}' as a MetaImage: {}. Copy or write it again.", path,
         trimmed(take_line(lines)));
}

/// The library sizes its buffers by NDims, unchecked.
void require_sane_rank(const std::string& path, const std::string& name) {
  const OpenFile file(path);
  const std::string start = file.read(0, std::min(file.size(), Index{1} << 20));
  std::string_view lines = std::string_view(start).substr(0, start.find("ElementDataFile"));
  for (std::size_t at = lines.find("NDims"); at != std::string_view::npos;
       at = lines.find("NDims")) {
    lines.remove_prefix(at);
    const std::string_view line = take_line(lines);
    const Index rank =
        parse_integer(trimmed(line.substr(line.find_first_of("=:") + 1))).value_or(0);
    if (rank < 1 || rank > 7) reject("{} needs an NDims from 1 to 7. Write it again.", name);
  }
}

Encoding encoding_of_metaimage(const MetaImage& image, const std::string& name) {
  static const std::map<MET_ValueEnumType, std::string_view> types = {
      {MET_CHAR, "i1"},      {MET_UCHAR, "u1"},      {MET_SHORT, "i2"}, {MET_USHORT, "u2"},
      {MET_INT, "i4"},       {MET_UINT, "u4"},       {MET_LONG, "i4"},  {MET_ULONG, "u4"},
      {MET_LONG_LONG, "i8"}, {MET_ULONG_LONG, "u8"}, {MET_FLOAT, "f4"}, {MET_DOUBLE, "f8"}};
  const auto found = types.find(image.ElementType());
  Encoding encoding = parse_encoding(found == types.end() ? "unknown" : found->second, name);
  encoding.is_big_endian = image.BinaryDataByteOrderMSB();
  return encoding;
}

}  // namespace

Scan open_metaimage(const ScanRequest& request) {
  const std::string& path = request.path;
  const std::string name = name_in_file("", path);
  require_sane_rank(path, name);
  MetaImage image;
  std::ifstream stream(path, std::ios::binary);
  call_metaio(path, [&] { return image.ReadStream(0, &stream, false); });
  const int rank = image.NDims();
  Shape shape(std::reverse_iterator(image.DimSize() + rank),
              std::reverse_iterator(image.DimSize()));
  const int channels = image.ElementNumberOfChannels() == 1 ? new_axis : rank;
  if (channels != new_axis) shape.push_back(image.ElementNumberOfChannels());
  require_sane_shape(shape, name);
  const Encoding encoding = encoding_of_metaimage(image, name);

  const std::string data = image.ElementDataFileName();
  const bool is_local = data == "LOCAL" || data == "Local" || data == "local";
  if (!image.BinaryData() || data.starts_with("LIST") || data.find('%') != std::string::npos)
    reject("{} has its data as text, or in several files. Save it as one .mha file.", name);
  const auto file = std::make_shared<const OpenFile>(
      is_local ? path : (std::filesystem::path(path).parent_path() / data).string());
  Index start = is_local ? static_cast<Index>(stream.tellg()) : 0;
  if (start < 0) reject("{} is truncated: it has no data. Copy or write it again.", name);
  if (image.HeaderSize() > 0) start = image.HeaderSize();
  if (image.HeaderSize() == -1 && !image.CompressedData())
    start = std::max(file->size() - entries(shape) * encoding.size, start);
  const Volume volume = image.CompressedData()
                            ? raw_volume(name, shape, encoding, inflated_bytes(file, start), 0)
                            : raw_volume(name, shape, encoding, plain_bytes(file), start);

  VoxelAffine affine = Geometry().affine;
  Axes space;
  for (int i = 0; i < std::min(rank, 3); ++i) {
    space.push_back(rank - 1 - i);
    affine.origin[i] = image.Offset(i);
    for (int k = 0; k < std::min(rank, 3); ++k)
      affine.steps[i][k] = image.TransformMatrix(i, k) * image.ElementSpacing(i);
  }
  return {volume, Geometry::of_lps(space, affine).rearranged(axis_range(0, rank)), channels};
}

}  // namespace tilewise::libraries
