#include "io/formats/image.hpp"

#include <png.h>
#include <turbojpeg.h>

namespace tilewise {

namespace {

constexpr Index max_pixels = Index{1} << 28;

using Jpeg = std::unique_ptr<void, void (*)(tjhandle)>;

[[noreturn]] void reject_image(const std::string& path, std::string_view cause) {
  reject("'{}' is truncated or damaged: {}. Copy or save it again.", path, cause);
}

/// Four bytes for each pixel, of which the last is not a colour.
Image blank_image(Index height, Index width, bool takes_pixels, const std::string& path) {
  if (height < 1 || width < 1 || height > max_pixels / width)
    reject("'{}' claims {}x{} pixels. Use images of 1 to 2^28.", path, height, width);
  return {height, width, 4, std::vector<std::uint8_t>(takes_pixels ? height * width * 4 : 0)};
}

Image from_jpeg(std::string_view bytes, bool takes_pixels, const std::string& path) {
  const Jpeg decoder(tj3Init(TJINIT_DECOMPRESS), tj3Destroy);
  const auto* data = reinterpret_cast<const unsigned char*>(bytes.data());
  // Cameras and editors leave stray bytes, which cause a warning and harm no pixel.
  const auto check = [&](int status) {
    const std::string_view cause = tj3GetErrorStr(decoder.get());
    if (status != 0 && (tj3GetErrorCode(decoder.get()) == TJERR_FATAL ||
                        cause.find("remature end") != std::string_view::npos))
      reject_image(path, cause);
  };
  tj3Set(decoder.get(), TJPARAM_SCANLIMIT, 500);
  check(tj3DecompressHeader(decoder.get(), data, bytes.size()));
  Image image = blank_image(tj3Get(decoder.get(), TJPARAM_JPEGHEIGHT),
                            tj3Get(decoder.get(), TJPARAM_JPEGWIDTH), takes_pixels, path);
  if (!takes_pixels) return image;
  const int space = tj3Get(decoder.get(), TJPARAM_COLORSPACE);
  const bool is_ink = space == TJCS_CMYK || space == TJCS_YCCK;
  check(tj3Decompress8(decoder.get(), data, bytes.size(), image.pixels.data(), 0,
                       is_ink ? TJPF_CMYK : TJPF_RGBX));
  // Files hold each ink inverted.
  for (Index i = 0; is_ink && i < std::ssize(image.pixels); ++i)
    image.pixels[i] =
        static_cast<std::uint8_t>((image.pixels[i] * image.pixels[i | 3] + 127) / 255);
  return image;
}

Image from_png(std::string_view bytes, bool takes_pixels, const std::string& path) {
  png_image png = {.version = PNG_IMAGE_VERSION};
  const std::unique_ptr<png_image, void (*)(png_imagep)> release(&png, png_image_free);
  if (png_image_begin_read_from_memory(&png, bytes.data(), bytes.size()) == 0)
    reject_image(path, png.message);
  Image image = blank_image(png.height, png.width, takes_pixels, path);
  png.format = PNG_FORMAT_RGBA;
  png.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
  if (takes_pixels && png_image_finish_read(&png, nullptr, image.pixels.data(), 0, nullptr) == 0)
    reject_image(path, png.message);
  return image;
}

}  // namespace

Volume open_image(const std::string& path) {
  const Bytes file = map_file(path);
  const bool is_png = file.text().starts_with("\x89PNG");
  if (!is_png && !file.text().starts_with("\xFF\xD8"))
    reject("'{}' is neither JPEG nor PNG. Convert it to one.", path);
  const auto load = is_png ? from_png : from_jpeg;
  const Image outline = load(file.text(), false, path);
  return {name_in_file("", path),
          {3, outline.height, outline.width},
          [=](const Box& box, const Landing& landing) {
            const Image image = load(file.text(), true, path);
            const Strides strides = {1, 4 * image.width, 4};
            decode({'u', 1},
                   reinterpret_cast<const std::byte*>(&image.pixels[dot(corner_of(box), strides)]),
                   strides, shape_of(box), landing);
          }};
}

std::string as_png(const Image& image) {
  png_image png = {
      .version = PNG_IMAGE_VERSION,
      .width = static_cast<png_uint_32>(image.width),
      .height = static_cast<png_uint_32>(image.height),
      .format = static_cast<png_uint_32>(image.channels == 3 ? PNG_FORMAT_RGB : PNG_FORMAT_GRAY)};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
  std::string bytes(size, '\0');
  if (png_image_write_to_memory(&png, bytes.data(), &size, 0, image.pixels.data(), 0, nullptr) == 0)
    give_up("cannot make a PNG image: {}.", png.message);
  return bytes.substr(0, size);
}

std::string as_jpeg(const Image& image) {
  const Jpeg encoder(tj3Init(TJINIT_COMPRESS), tj3Destroy);
  tj3Set(encoder.get(), TJPARAM_QUALITY, 95);
  tj3Set(encoder.get(), TJPARAM_SUBSAMP, image.channels == 3 ? TJSAMP_444 : TJSAMP_GRAY);
  unsigned char* bytes = nullptr;
  std::size_t size = 0;
  const int status = tj3Compress8(encoder.get(), image.pixels.data(), static_cast<int>(image.width),
                                  0, static_cast<int>(image.height),
                                  image.channels == 3 ? TJPF_RGB : TJPF_GRAY, &bytes, &size);
  const std::unique_ptr<void, void (*)(void*)> release(bytes, tj3Free);
  if (status != 0) give_up("cannot make a JPEG image: {}.", tj3GetErrorStr(encoder.get()));
  return {reinterpret_cast<const char*>(bytes), size};
}

}  // namespace tilewise
