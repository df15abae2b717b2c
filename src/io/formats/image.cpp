#include "io/formats/image.hpp"

#include <png.h>
#include <turbojpeg.h>
#include <csetjmp>
#include "io/formats/exif.hpp"
#include "io/formats/packing.hpp"

namespace tilewise {

namespace {

constexpr Index max_pixels = Index{1} << 28;

using Jpeg = std::unique_ptr<void, void (*)(tjhandle)>;

[[noreturn]] void reject_image(const std::string& path, std::string_view cause) {
  reject("'{}' is truncated or damaged: {}. Copy or save it again.", path, cause);
}

/// Rows of pixels as a library decodes them. Channels past the `colours` are alpha or padding.
struct Decoded {
  Index height = 0;
  Index width = 0;
  Index colours = 0;
  Index channels = 0;
  Encoding encoding = {'u', 1, true};
  /// Empty if just the header was read.
  std::vector<std::uint8_t> pixels;

  Index pixel_bytes() const { return channels * encoding.size; }
};

void require_size(const Decoded& image, const std::string& path) {
  if (image.height < 1 || image.width < 1 || image.height > max_pixels / image.width)
    reject("'{}' claims {}x{} pixels. Use images of 1 to 2^28.", path, image.height, image.width);
}

Decoded from_jpeg(std::string_view bytes, bool takes_pixels, const std::string& path) {
  const Jpeg decoder(tj3Init(TJINIT_DECOMPRESS), tj3Destroy);
  const auto* data = reinterpret_cast<const unsigned char*>(bytes.data());
  // Cameras and editors leave stray bytes, which cause a warning but do not affect the pixels.
  const auto check = [&](int status) {
    const std::string_view cause = tj3GetErrorStr(decoder.get());
    if (status != 0 && (tj3GetErrorCode(decoder.get()) == TJERR_FATAL ||
                        cause.find("remature end") != std::string_view::npos))
      reject_image(path, cause);
  };
  tj3Set(decoder.get(), TJPARAM_SCANLIMIT, 500);
  check(tj3DecompressHeader(decoder.get(), data, bytes.size()));
  if (const int bits = tj3Get(decoder.get(), TJPARAM_PRECISION); bits > 8)
    reject("'{}' is a JPEG of {} bits. Convert it to a PNG of 16.", path, bits);
  const int space = tj3Get(decoder.get(), TJPARAM_COLORSPACE);
  const bool is_grey = space == TJCS_GRAY;
  Decoded image{tj3Get(decoder.get(), TJPARAM_JPEGHEIGHT), tj3Get(decoder.get(), TJPARAM_JPEGWIDTH),
                is_grey ? 1 : 3, is_grey ? 1 : 4};
  require_size(image, path);
  if (!takes_pixels) return image;
  image.pixels.resize(image.height * image.width * image.channels);
  const TJPF colour_format = is_grey ? TJPF_GRAY : TJPF_RGBX;
  const bool is_ink = space == TJCS_CMYK || space == TJCS_YCCK;
  check(tj3Decompress8(decoder.get(), data, bytes.size(), image.pixels.data(), 0,
                       is_ink ? TJPF_CMYK : colour_format));
  // CMYK JPEG files store their channels inverted.
  for (Index i = 0; is_ink && i < std::ssize(image.pixels); ++i)
    image.pixels[i] =
        static_cast<std::uint8_t>((image.pixels[i] * image.pixels[i | 3] + 127) / 255);
  return image;
}

/// libpng's simplified interface would apply gamma and cut 16 bits to 8.
class PngDecoder {
 public:
  PngDecoder(std::string_view bytes, std::string path)
      : rest_(bytes),
        path_(std::move(path)),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error,
                                    [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(png_)) {}
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Decoded read(Content content, bool takes_pixels) {
    if (info_ == nullptr) throw std::bad_alloc();
    Decoded image;
    guarded([&] {
      png_set_read_fn(png_, this, on_read);
      png_read_info(png_, info_);
      image.height = png_get_image_height(png_, info_);
      image.width = png_get_image_width(png_, info_);
      if (content == Content::labels) {
        png_set_packing(png_);
      } else {
        png_set_expand(png_);
      }
      png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
    });
    require_size(image, path_);
    image.channels = png_get_channels(png_, info_);
    image.colours = image.channels < 3 ? 1 : 3;
    image.encoding.size = png_get_bit_depth(png_, info_) / 8;
    if (!takes_pixels) return image;
    const Index row_bytes = image.width * image.pixel_bytes();
    image.pixels.resize(image.height * row_bytes);
    std::vector<png_bytep> rows(image.height);
    for (Index y = 0; y < image.height; ++y) rows[y] = &image.pixels[y * row_bytes];
    guarded([&] { png_read_image(png_, rows.data()); });
    return image;
  }

 private:
  /// libpng reports errors by longjmp, so `calls` must not hold objects with destructors.
  template <class Calls> void guarded(const Calls& calls) {
    if (setjmp(png_jmpbuf(png_)) != 0) reject_image(path_, cause_);
    calls();
  }

  static void on_error(png_structp png, png_const_charp message) {
    static_cast<PngDecoder*>(png_get_error_ptr(png))->cause_ = message;
    png_longjmp(png, 1);
  }

  static void on_read(png_structp png, png_bytep target, std::size_t count) {
    std::string_view& rest = static_cast<PngDecoder*>(png_get_io_ptr(png))->rest_;
    if (count > rest.size()) png_error(png, "it ends too soon");
    std::memcpy(target, rest.data(), count);
    rest.remove_prefix(count);
  }

  std::string_view rest_;
  std::string path_;
  std::string cause_;
  png_structp png_;
  png_infop info_;
};

/// Throws if a multi-channel mask's colour channels differ, or if only its alpha varies.
void require_class_numbers(const Decoded& mask, const std::string& path) {
  const Index size = mask.encoding.size;
  const auto differ = [&](Index a, Index b) {
    return std::memcmp(&mask.pixels[a], &mask.pixels[b], size) != 0;
  };
  const Index alpha = (mask.channels - 1) * size;
  bool level_varies = false;
  bool alpha_varies = false;
  for (Index at = 0; at < std::ssize(mask.pixels); at += mask.pixel_bytes()) {
    if (mask.colours == 3 && (differ(at, at + size) || differ(at, at + 2 * size)))
      reject(
          "'{}' holds colours, and not class numbers. Save the labels as grey levels or with a "
          "palette.",
          path);
    level_varies = level_varies || differ(0, at);
    alpha_varies = alpha_varies || differ(alpha, at + alpha);
  }
  if (alpha_varies && !level_varies)
    reject(
        "'{}' varies only in its alpha channel. Save the labels as grey levels or with a palette.",
        path);
}

struct OpenImage {
  Volume planes;
  bool has_16_bits;
};

OpenImage open_planes(const std::string& path, Content content) {
  const Bytes file = map_file(path);
  const bool is_png = file.text().starts_with("\x89PNG");
  if (!is_png && !file.text().starts_with("\xFF\xD8"))
    reject("'{}' is neither JPEG nor PNG. Convert it to one.", path);
  const bool is_mask = content == Content::labels;
  if (is_mask && !is_png)
    reject("'{}' is a JPEG, whose compression changes class numbers. Save labels as PNG.", path);
  const auto load = [=](bool takes_pixels) {
    return is_png ? PngDecoder(file.text(), path).read(content, takes_pixels)
                  : from_jpeg(file.text(), takes_pixels, path);
  };
  const auto read = [=](const Box& box, const Landing& landing) {
    const Decoded image = load(true);
    if (is_mask && image.channels > 1) require_class_numbers(image, path);
    const Strides strides = {1, image.channels * image.width, image.channels};
    const Index first = dot(corner_of(box), strides) * image.encoding.size;
    decode(image.encoding, reinterpret_cast<const std::byte*>(&image.pixels[first]), strides,
           shape_of(box), landing);
  };
  const Decoded outline = load(false);
  const Shape shape = {is_mask ? 1 : outline.colours, outline.height, outline.width};
  return {upright({name_in_file("", path), shape, read}, file.text()), outline.encoding.size == 2};
}

}  // namespace

Volume open_image(const std::string& path) { return open_planes(path, Content::values).planes; }

Volume open_photo(const std::string& path) {
  const auto [planes, has_16_bits] = open_planes(path, Content::values);
  return in_three_planes(has_16_bits ? changed(planes, [](double x) { return x / 257; }) : planes);
}

Volume open_mask(const std::string& path) { return open_planes(path, Content::labels).planes; }

Volume in_three_planes(Volume image) {
  if (image.shape[0] == 3) return image;
  image.read = [grey = image](const Box& box, const Landing& landing) {
    const std::vector<double> plane = grey.values<double>({{0, 1}, box[1], box[2]});
    decode(encoding_of(DType::f64), reinterpret_cast<const std::byte*>(plane.data()),
           {0, box[2].size(), 1}, shape_of(box), landing);
  };
  image.shape[0] = image.unpadded[0].end = 3;
  return image;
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
