#include "io/libraries/tiff_file.hpp"

#include <cstdarg>

#include "base/text.hpp"

namespace tilewise::libraries {
namespace {

constexpr Index most_tiff_chunk_bytes = Index{1} << 30;

int keep_tiff_error(TIFF* /*file*/, void* error, const char* /*place*/, const char* format,
                    va_list values) {
  std::array<char, 256> text{};
  vsnprintf(text.data(), text.size(), format, values);
  *static_cast<std::string*>(error) = text.data();
  return 1;
}

}  // namespace

TiffFile::TiffFile(std::string path, const char* mode)
    : path_(std::move(path)), writes_(mode[0] == 'w') {
  const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(TIFFOpenOptionsAlloc(),
                                                                             TIFFOpenOptionsFree);
  TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), most_tiff_chunk_bytes);
  TIFFOpenOptionsSetErrorHandlerExtR(options.get(), keep_tiff_error, &error_);
  // Warnings are about the private tags of microscopes.
  TIFFOpenOptionsSetWarningHandlerExtR(
      options.get(), [](TIFF*, void*, const char*, const char*, va_list) { return 1; }, nullptr);
  handle_.reset(TIFFOpenExt(path_.c_str(), mode, options.get()));
  check(handle_ != nullptr);
}

void TiffFile::check(bool is_well) const {
  if (is_well) return;
  if (writes_) give_up("cannot write '{}': {}.", path_, error_);
  reject("cannot read '{}' as TIFF: {}. Copy or write it again.", path_,
         error_.empty() ? "it is damaged" : error_);
}

std::vector<TiffFile::Page> TiffFile::pages() {
  std::vector<Page> all;
  while (true) {
    if (field<std::uint32_t>(TIFFTAG_IMAGEDEPTH, 1) > 1)
      reject("'{}' has pages that are volumes. Save it with one page for each plane.", path_);
    const Index samples = field<std::uint16_t>(TIFFTAG_SAMPLESPERPIXEL, 1);
    const bool is_planar = field<std::uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE;
    all.push_back({TIFFCurrentDirOffset(get()),
                   {{is_planar ? samples : 1, field<std::uint32_t>(TIFFTAG_IMAGELENGTH),
                     field<std::uint32_t>(TIFFTAG_IMAGEWIDTH), is_planar ? 1 : samples},
                    field<std::uint16_t>(TIFFTAG_BITSPERSAMPLE, 1),
                    field<std::uint16_t>(TIFFTAG_SAMPLEFORMAT, SAMPLEFORMAT_UINT)},
                   (field<std::uint32_t>(TIFFTAG_SUBFILETYPE) & FILETYPE_REDUCEDIMAGE) != 0});
    if (TIFFLastDirectory(get()) != 0) break;
    check(TIFFReadDirectory(get()) != 0);
  }
  check(TIFFSetDirectory(get(), 0) != 0);
  return all;
}

Encoding TiffFile::encoding(const PageFormat& format) const {
  const std::string name = name_in_file("", path_);
  if (format.bits != 1 && format.bits % 8 != 0)
    reject("{} has {} bits for each sample. Save it with 1, 8, 16, 32 or 64.", name, format.bits);
  constexpr std::array kinds = {"?", "u", "i", "f", "u", "complex", "complex"};
  return parse_encoding(
      fmt::format("{}{}", kinds.at(std::min(format.sample_format, 6)), ceil_div(format.bits, 8)),
      name);
}

void TiffFile::read(const Page& page, const Box& box, const Landing& landing) {
  const std::scoped_lock lock(guard_);
  if (TIFFCurrentDirOffset(get()) != page.offset)
    check(TIFFSetSubDirectory(get(), page.offset) != 0);
  if (field<std::uint16_t>(TIFFTAG_PHOTOMETRIC) == PHOTOMETRIC_YCBCR) {
    if (field<std::uint16_t>(TIFFTAG_COMPRESSION) != COMPRESSION_JPEG)
      reject("'{}' has its colours as YCbCr. Save it as RGB.", path_);
    TIFFSetField(get(), TIFFTAG_JPEGCOLORMODE, JPEGCOLORMODE_RGB);
  }
  const Shape& shape = page.format.shape;
  const bool is_tiled = TIFFIsTiled(get()) != 0;
  const Shape chunk = {
      1,
      is_tiled ? field<std::uint32_t>(TIFFTAG_TILELENGTH)
               : std::min<Index>(field<std::uint32_t>(TIFFTAG_ROWSPERSTRIP, UINT32_MAX), shape[1]),
      is_tiled ? field<std::uint32_t>(TIFFTAG_TILEWIDTH) : shape[2], shape[3]};
  const Encoding type = encoding(page.format);
  check(is_within_limits(chunk) && entries(chunk) > 0);
  if (entries(chunk) * type.size > most_tiff_chunk_bytes)
    reject("'{}' has strips or tiles of {}, past the limit of 1 GiB. Save it in smaller tiles.",
           path_, format_bytes(entries(chunk) * type.size));
  const Index row = chunk[2] * chunk[3];
  const Index row_bytes = ceil_div(row * page.format.bits, 8);
  std::vector<std::byte> bytes(entries(chunk) * type.size);
  for_each_cell(box, chunk, [&](const Position& place, const Box& cell) {
    const auto y = static_cast<std::uint32_t>(cell[1].begin);
    const auto x = static_cast<std::uint32_t>(cell[2].begin);
    const auto plane = static_cast<std::uint16_t>(place[0]);
    const Index rows = is_tiled ? chunk[1] : std::min(cell[1].end, shape[1]) - cell[1].begin;
    const Index size = rows * row_bytes;
    check(size == (is_tiled ? TIFFReadEncodedTile(get(), TIFFComputeTile(get(), x, y, 0, plane),
                                                  bytes.data(), size)
                            : TIFFReadEncodedStrip(get(), TIFFComputeStrip(get(), y, plane),
                                                   bytes.data(), size)));
    // Bits are unpacked in place, from the end.
    for (Index i = rows * row - 1; page.format.bits == 1 && i >= 0; --i)
      bytes[i] = bytes[i / row * row_bytes + i % row / 8] >> (7 - i % row % 8) & std::byte{1};
    const Box part = intersect(cell, box);
    const Strides strides = row_major_strides(chunk);
    decode(type, &bytes[dot(corner_of(within(part, cell)), strides) * type.size], strides,
           shape_of(part), landing.of(part, box));
  });
}

}  // namespace tilewise::libraries
