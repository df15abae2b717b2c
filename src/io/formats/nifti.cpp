#include "io/formats/nifti.hpp"

#include <cmath>
#include "io/formats/raw.hpp"

namespace tilewise {

namespace {

struct Slot {
  Index offset;
  Encoding encoding;
};

/// Where one version of the header has its fields.
struct Version {
  Index bytes;
  Index magic_offset;
  std::string_view magic;
  Slot dim;
  Slot datatype;
  Slot bitpix;
  Slot intent;
  Slot pixdim;
  Slot data_offset;
  /// The slope, and then the intercept.
  Slot scaling;
  /// The two ends of the range to display.
  Slot display;
};

constexpr Encoding i16{'i', 2};
constexpr Encoding i32{'i', 4};
constexpr Encoding i64{'i', 8};
constexpr Encoding f32{'f', 4};
constexpr Encoding f64{'f', 8};
constexpr Slot header_bytes{0, i32};
constexpr std::array<Version, 2> versions = {{{348,
                                               344,
                                               "n+1",
                                               {40, i16},
                                               {70, i16},
                                               {72, i16},
                                               {68, i16},
                                               {76, f32},
                                               {108, f32},
                                               {112, f32},
                                               {124, f32}},
                                              {540,
                                               4,
                                               "n+2",
                                               {16, i64},
                                               {12, i16},
                                               {14, i16},
                                               {504, i32},
                                               {104, f64},
                                               {168, i64},
                                               {176, f64},
                                               {192, f64}}}};

using Datatype = std::pair<int, std::string_view>;
constexpr std::array<Datatype, 14> datatypes = {{{2, "u1"},
                                                 {4, "i2"},
                                                 {8, "i4"},
                                                 {16, "f4"},
                                                 {64, "f8"},
                                                 {256, "i1"},
                                                 {512, "u2"},
                                                 {768, "u4"},
                                                 {1024, "i8"},
                                                 {1280, "u8"},
                                                 {32, "complex64"},
                                                 {1792, "complex128"},
                                                 {128, "RGB"},
                                                 {2304, "RGBA"}}};

struct Header {
  Version version = versions[0];
  bool is_big_endian = false;
  std::string bytes = std::string(version.bytes, '\0');

  double get(Slot slot, Index item = 0) const {
    double value = 0;
    slot.encoding.is_big_endian = is_big_endian;
    decode(slot.encoding,
           reinterpret_cast<const std::byte*>(&bytes[slot.offset + item * slot.encoding.size]),
           std::span(&value, 1));
    return value;
  }

  void set(Slot slot, const std::vector<double>& values) {
    slot.encoding.is_big_endian = is_big_endian;
    std::ranges::copy(encode(slot.encoding, values), bytes.begin() + slot.offset);
  }
};

Header read_header(const ByteSource& source, const std::string& path) {
  for (const Version& version : versions) {
    for (const bool is_big_endian : {false, true}) {
      Header header{version, is_big_endian};
      const std::span bytes = std::as_writable_bytes(std::span(header.bytes));
      source.read(0, bytes.first(4));
      if (header.get(header_bytes) != static_cast<double>(version.bytes)) continue;
      source.read(0, bytes);
      if (header.bytes.substr(version.magic_offset, 3) == version.magic) return header;
    }
  }
  reject("'{}' is not a NIfTI file with header and data in one. Save it as .nii or .nii.gz.", path);
}

}  // namespace

Volume open_nifti(const std::string& path) {
  const std::string name = name_in_file("", path);
  ByteSource source = unzipped_bytes(path);
  const Header header = read_header(source, path);
  const Version& version = header.version;
  const double rank = header.get(version.dim);
  const double offset = header.get(version.data_offset);
  if (!(1 <= rank && rank <= 7 && static_cast<double>(version.bytes) <= offset && offset < 0x1p40))
    reject("{} has a damaged header, with {} axes and data at byte {}. Write it again.", name, rank,
           offset);
  Shape stored;
  for (int axis = static_cast<int>(rank); axis > 0; --axis) {
    const auto extent = static_cast<Index>(std::clamp(header.get(version.dim, axis), 0.0, 0x1p62));
    if (axis <= 3 || extent != 1) stored.push_back(extent);
  }
  const auto code = static_cast<int>(header.get(version.datatype));
  const auto* type = std::ranges::find(datatypes, code, &Datatype::first);
  Encoding encoding = parse_encoding(
      type == datatypes.end() ? fmt::format("code {}", code) : std::string(type->second), name);
  encoding.is_big_endian = header.is_big_endian;
  Volume plain =
      reversed(raw_volume(name, stored, encoding, std::move(source), static_cast<Index>(offset)));

  const double slope = header.get(version.scaling);
  const double intercept = header.get(version.scaling, 1);
  if (slope == 0 || !std::isfinite(slope) || (slope == 1 && intercept == 0)) return plain;
  if (!std::isfinite(intercept))
    reject("{} has the intercept {}. Write it again.", name, intercept);
  return changed(std::move(plain), [=](double x) { return x * slope + intercept; });
}

std::string nifti_header(const Shape& shape, Encoding& encoding, const std::string& like) {
  Header header = like.empty() ? Header() : read_header(unzipped_bytes(like), like);
  const Version& version = header.version;
  if (like.empty()) {
    header.set(header_bytes, {static_cast<double>(version.bytes)});
    header.set(version.pixdim, std::vector<double>(8, 1));
    header.bytes.replace(version.magic_offset, 3, version.magic);
  }
  if (shape.size() > 7 || (version.dim.encoding == i16 && std::ranges::max(shape) > 32767))
    reject("NIfTI cannot hold the shape {}. Choose another format.", format_shape(shape));
  std::vector<double> dim(8, 1);
  dim[0] = count_of(shape);
  std::ranges::copy(shape, dim.begin() + 1);
  header.set(version.dim, dim);
  const auto* type = std::ranges::find(datatypes, encoding.spelling().substr(1), &Datatype::second);
  header.set(version.datatype, {static_cast<double>(type->first)});
  header.set(version.bitpix, {8.0 * encoding.size});
  header.set(version.intent, {0});
  header.set(version.scaling, {1, 0});
  header.set(version.display, {0, 0});
  // Four zeros say that there are no extensions.
  header.bytes.append(4, '\0');
  header.set(version.data_offset, {static_cast<double>(header.bytes.size())});
  encoding.is_big_endian = header.is_big_endian;
  return header.bytes;
}

}  // namespace tilewise
