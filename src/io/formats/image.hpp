#pragma once

#include "io/formats/encoding.hpp"

namespace tilewise {

/// A JPEG or PNG file, whatever its name, turned as its EXIF orientation says. It has one grey
/// plane, or red, green and blue ones, without alpha. Values are as stored, from 0 to 255 or 65535.
Volume open_image(const std::string& path);
/// The same as three planes of 0 to 255. The values of a 16-bit image keep their fractions.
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
