#pragma once

#include "io/formats/encoding.hpp"

namespace tilewise {

/// Opens a JPEG or PNG file, detected by content, and applies its EXIF orientation. The result has
/// one grey or three RGB planes, without alpha. Values are as stored, from 0 to 255 or 65535.
Volume open_image(const std::string& path);
/// Like `open_image`, but with three planes of 0 to 255. 16-bit values are scaled without rounding.
Volume open_photo(const std::string& path);
/// One plane of class numbers: a PNG's palette indices or grey levels.
Volume open_mask(const std::string& path);

/// Repeats the plane of a grey image.
Volume in_three_planes(Volume image);

/// Rows of pixels, each of one grey byte or of red, green and blue.
struct Image {
  Index height = 0;
  Index width = 0;
  Index channels = 1;
  std::vector<std::uint8_t> pixels;
};

std::string as_png(const Image& image);
std::string as_jpeg(const Image& image);

}  // namespace tilewise
