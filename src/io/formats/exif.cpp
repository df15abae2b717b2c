#include "io/formats/exif.hpp"

namespace tilewise {

namespace {

constexpr Index orientation_tag = 0x0112;
constexpr std::string_view exif_prefix("Exif\0\0", 6);

/// Returns 0 if the number extends past the end of `bytes`.
Index number_at(std::string_view bytes, Index offset, int size, bool is_big_endian = true) {
  if (offset + size > std::ssize(bytes)) return 0;
  Index number = 0;
  for (int i = 0; i < size; ++i)
    number = number << 8 |
             static_cast<unsigned char>(bytes[offset + (is_big_endian ? i : size - 1 - i)]);
  return number;
}

/// The APP1 segment, which comes before the pixels.
std::string_view exif_in_jpeg(std::string_view file) {
  constexpr Index app1 = 0xE1;
  constexpr Index start_of_scan = 0xDA;
  for (Index at = 2; at + 4 <= std::ssize(file);) {
    const Index marker = number_at(file, at + 1, 1);
    if (file[at] != '\xFF' || marker == 0xFF || marker == 0) {
      ++at;
      continue;
    }
    if (marker == start_of_scan) break;
    const Index length = std::max<Index>(number_at(file, at + 2, 2), 2);
    const std::string_view segment = file.substr(at + 4, length - 2);
    if (marker == app1 && segment.starts_with(exif_prefix)) return segment;
    at += 2 + length;
  }
  return {};
}

/// The eXIf chunk, which may follow the pixels.
std::string_view exif_in_png(std::string_view file) {
  for (Index at = 8; at + 12 <= std::ssize(file); at += 12 + number_at(file, at, 4)) {
    if (file.substr(at + 4, 4) == "eXIf") return file.substr(at + 8, number_at(file, at, 4));
  }
  return {};
}

/// The orientation tag (1 to 8 if valid) of the first TIFF directory, or 1 if there is none.
Index orientation_in(std::string_view exif) {
  if (exif.starts_with(exif_prefix)) exif.remove_prefix(exif_prefix.size());
  const auto number = [&](Index offset, int size) {
    return number_at(exif, offset, size, exif.starts_with("MM"));
  };
  const Index directory = number(4, 4);
  for (Index i = 0; i < number(directory, 2); ++i) {
    const Index entry = directory + 2 + 12 * i;
    const bool is_long = number(entry + 2, 2) == 4;
    if (number(entry, 2) == orientation_tag) return number(entry + 8, is_long ? 4 : 2);
  }
  return 1;
}

}  // namespace

Volume upright(Volume planes, std::string_view file) {
  const Index code =
      orientation_in(file.starts_with("\x89PNG") ? exif_in_png(file) : exif_in_jpeg(file));
  if (5 <= code && code <= 8) planes = rearranged(std::move(planes), {0, 2, 1});
  if (code == 3 || code == 4 || code == 7 || code == 8) planes = flipped(std::move(planes), 1);
  if (code == 2 || code == 3 || code == 6 || code == 7) planes = flipped(std::move(planes), 2);
  return planes;
}

}  // namespace tilewise
