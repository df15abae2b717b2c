#pragma once

#include "io/formats/encoding.hpp"

namespace tilewise {

/// A JPEG or PNG file, whatever its name, as red, green and blue planes of 0 to 255.
Volume open_image(const std::string& path);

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
