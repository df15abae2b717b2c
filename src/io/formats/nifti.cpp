#include "io/formats/nifti.hpp"

#include <cmath>
#include <filesystem>
#include <regex>
#include "io/formats/raw.hpp"

namespace tilewise {

namespace {

struct Slot {
  Index offset;
  Encoding encoding;
};

/// The field layout of one version of the header.
struct Version {
  Index bytes;
  Index magic_offset;
  /// The magic strings of a single file and of a .hdr/.img pair.
  std::string_view magic;
  std::string_view pair_magic;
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
  /// The qform's code, and then the sform's.
  Slot codes;
  /// The quaternion's b, c and d, the qform's origin, and the three rows of the sform.
  Slot forms;
  Slot units;
};

constexpr Encoding i16{'i', 2};
constexpr Encoding i32{'i', 4};
constexpr Encoding i64{'i', 8};
constexpr Encoding f32{'f', 4};
constexpr Encoding f64{'f', 8};
constexpr Slot header_bytes{0, i32};
constexpr Version version_1 = {.bytes = 348,
                               .magic_offset = 344,
                               .magic = "n+1",
                               .pair_magic = "ni1",
                               .dim = {40, i16},
                               .datatype = {70, i16},
                               .bitpix = {72, i16},
                               .intent = {68, i16},
                               .pixdim = {76, f32},
                               .data_offset = {108, f32},
                               .scaling = {112, f32},
                               .display = {124, f32},
                               .codes = {252, i16},
                               .forms = {256, f32},
                               .units = {123, {'u', 1}}};
constexpr Version version_2 = {.bytes = 540,
                               .magic_offset = 4,
                               .magic = "n+2",
                               .pair_magic = "ni2",
                               .dim = {16, i64},
                               .datatype = {12, i16},
                               .bitpix = {14, i16},
                               .intent = {504, i32},
                               .pixdim = {104, f64},
                               .data_offset = {168, i64},
                               .scaling = {176, f64},
                               .display = {192, f64},
                               .codes = {344, i32},
                               .forms = {352, f64},
                               .units = {500, i32}};
/// After the header of a single file, these say whether extensions follow.
constexpr Index extension_flag_bytes = 4;

/// By their codes.
constexpr std::array<std::string_view, 4> nifti_units = {"", "meter", "millimeter", "micrometer"};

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
  Version version = version_1;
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

/// The path of the pair's "hdr" or "img" file, by `ending`. One may be gzipped without the other.
std::string file_of_pair(const std::string& path, std::string ending) {
  static const std::regex suffix(R"(\.(hdr|img)(\.gz)?$)", std::regex::icase);
  std::smatch match;
  if (!std::regex_search(path, match, suffix)) return "";
  if (std::isupper(match.str(1)[0]) != 0) {
    for (char& letter : ending) letter = static_cast<char>(std::toupper(letter));
  }
  if (match.str(1) == ending) return path;
  const std::string plain = fmt::format("{}.{}", match.prefix().str(), ending);
  const std::string alike = plain + match.str(2);
  const std::string unlike = match[2].matched ? plain : plain + ".gz";
  return !std::filesystem::exists(alike) && std::filesystem::exists(unlike) ? unlike : alike;
}

Header read_header(const std::string& path) {
  const std::string of_pair = header_of_pair(path);
  const ByteSource source = unzipped_bytes(of_pair.empty() ? path : of_pair);
  for (const Version& version : {version_1, version_2}) {
    for (const bool is_big_endian : {false, true}) {
      Header header{version, is_big_endian};
      const std::span bytes = std::as_writable_bytes(std::span(header.bytes));
      source.read(0, bytes.first(4));
      if (header.get(header_bytes) != static_cast<double>(version.bytes)) continue;
      source.read(0, bytes);
      const std::string magic = header.bytes.substr(version.magic_offset, 3);
      if (magic == version.magic || (magic == version.pair_magic && !of_pair.empty()))
        return header;
      if (of_pair.empty() || version.bytes != version_1.bytes) continue;
      // Analyze 7.5 has the same header, with other fields in place of the affines.
      std::fill(header.bytes.begin() + version.codes.offset, header.bytes.end(), '\0');
      return header;
    }
  }
  reject("'{}' is not a NIfTI file of the kind that its name says. Save it as .nii or .nii.gz.",
         path);
}

VoxelAffine sform_of(const Header& header) {
  VoxelAffine affine{};
  for (Index row = 0; row < 3; ++row) {
    for (int axis = 0; axis < 3; ++axis)
      affine.steps[axis][row] = header.get(header.version.forms, 6 + 4 * row + axis);
    affine.origin[row] = header.get(header.version.forms, 6 + 4 * row + 3);
  }
  return affine;
}

VoxelAffine qform_of(const Header& header) {
  const auto form = [&](Index item) { return header.get(header.version.forms, item); };
  const double b = form(0);
  const double c = form(1);
  const double d = form(2);
  // For a 180-degree rotation, the square root would amplify rounding error into a spurious angle.
  const double rest = 1 - b * b - c * c - d * d;
  const double a = rest < 3 * std::numeric_limits<float>::epsilon() ? 0 : std::sqrt(rest);
  VoxelAffine affine{{{{a * a + b * b - c * c - d * d, 2 * (b * c + a * d), 2 * (b * d - a * c)},
                       {2 * (b * c - a * d), a * a + c * c - b * b - d * d, 2 * (c * d + a * b)},
                       {2 * (b * d + a * c), 2 * (c * d - a * b), a * a + d * d - b * b - c * c}}},
                     {form(3), form(4), form(5)}};
  for (int axis = 0; axis < 3; ++axis) {
    const double spacing = std::abs(header.get(header.version.pixdim, axis + 1));
    const double sign = axis == 2 && header.get(header.version.pixdim) == -1 ? -1 : 1;
    for (double& entry : affine.steps[axis]) entry *= sign * (spacing == 0 ? 1 : spacing);
  }
  return affine;
}

std::optional<VoxelAffine> affine_in(const Header& header) {
  const auto is_set = [&](Index form) {
    const double code = header.get(header.version.codes, form);
    return 1 <= code && code <= 5;
  };
  if (!is_set(0) && !is_set(1)) return std::nullopt;
  const VoxelAffine affine = is_set(1) ? sform_of(header) : qform_of(header);
  const auto size = [](const VoxelAffine::Vector& v) { return std::hypot(v[0], v[1], v[2]); };
  const double spacings = size(affine.steps[0]) + size(affine.steps[1]) + size(affine.steps[2]);
  // Some writers set the code and leave the matrix empty.
  if (spacings == 0 || !std::isfinite(spacings + size(affine.origin))) return std::nullopt;
  return affine;
}

void set_geometry(Header& header, const Geometry& geometry) {
  const Version& version = header.version;
  const auto& [steps, origin] = geometry.affine;
  std::vector<double> spacing(8, 1);
  std::vector<double> forms(6, 0);
  for (int k = 0; k < 3; ++k) {
    spacing[1 + k] = std::hypot(steps[k][0], steps[k][1], steps[k][2]);
    forms.insert(forms.end(), {steps[0][k], steps[1][k], steps[2][k], origin[k]});
  }
  header.set(version.pixdim, spacing);
  const auto unit = std::ranges::find(nifti_units, geometry.unit) - nifti_units.begin();
  header.set(version.units, {static_cast<double>(unit % std::ssize(nifti_units))});
  if (!geometry.is_oriented) return;
  header.set(version.forms, forms);
  // Just the sform, in the scanner's coordinates. A qform cannot hold a tilted gantry.
  header.set(version.codes, {0, 1});
}

}  // namespace

std::string header_of_pair(const std::string& path) { return file_of_pair(path, "hdr"); }

Volume open_nifti(const std::string& path, Content content) {
  const std::string name = name_in_file("", path);
  const Header header = read_header(path);
  const Version& version = header.version;
  const std::string of_pair = file_of_pair(path, "img");
  const double rank = header.get(version.dim);
  const double offset = header.get(version.data_offset);
  if (!(1 <= rank && rank <= 7 && 0 <= offset && offset < 0x1p40))
    reject("{} has a damaged header, with {} axes and data at byte {}. Write it again.", name, rank,
           offset);
  const Index start = std::max(static_cast<Index>(offset),
                               of_pair.empty() ? version.bytes + extension_flag_bytes : 0);
  const auto code = static_cast<int>(header.get(version.datatype));
  const auto* found = std::ranges::find(datatypes, code, &Datatype::first);
  const std::string type =
      found == datatypes.end() ? fmt::format("code {}", code) : std::string(found->second);
  const bool has_colours = type.starts_with("RGB");
  Encoding encoding = parse_encoding(has_colours ? "u1" : type, name);
  encoding.is_big_endian = header.is_big_endian;

  Shape stored(has_colours ? std::max(3 - static_cast<int>(rank), 0) : 0, 1);
  for (int axis = static_cast<int>(rank); axis > 0; --axis) {
    const auto extent = static_cast<Index>(std::clamp(header.get(version.dim, axis), 0.0, 0x1p62));
    if (axis <= 3 || extent != 1) stored.push_back(extent);
  }
  // The first axis varies fastest, except that a voxel's colours are interleaved.
  Axes axes = axis_range(0, count_of(stored));
  std::ranges::reverse(axes);
  if (has_colours) {
    axes.push_back(count_of(stored));
    stored.push_back(std::ssize(type));
  }
  Volume plain = rearranged(
      raw_volume(name, stored, encoding, unzipped_bytes(of_pair.empty() ? path : of_pair), start),
      axes);

  const double slope = header.get(version.scaling);
  const double intercept = header.get(version.scaling, 1);
  if (slope == 0 || !std::isfinite(slope) || has_colours) return plain;
  if (!std::isfinite(intercept))
    reject("{} has the intercept {}. Write it again.", name, intercept);
  return unpacked(std::move(plain), encoding, {slope, intercept}, content);
}

Geometry nifti_geometry(const std::string& path) {
  const Header header = read_header(path);
  const Version& version = header.version;
  const int space = static_cast<int>(std::clamp(header.get(version.dim), 1.0, 3.0));
  const std::optional<VoxelAffine> affine = affine_in(header);
  Geometry geometry{.axes = axis_range(0, space), .is_oriented = affine.has_value()};
  if (affine) geometry.affine = *affine;
  geometry.unit = nifti_units[static_cast<int>(header.get(version.units)) & 3];
  for (int axis = 0; axis < 3; ++axis) {
    VoxelAffine::Vector& step = geometry.affine.steps[axis];
    const double stated = std::abs(header.get(version.pixdim, axis + 1));
    if (!affine && std::isnormal(stated)) step[axis] = stated;
    // An affine's lengths have more rounding error than the stated ones.
    const double length = std::hypot(step[0], step[1], step[2]);
    geometry.spacing[axis] =
        std::abs(stated - length) < 1e-3 * length ? stated : (affine ? length : 0);
  }
  return geometry;
}

std::string nifti_header(const Shape& shape, Encoding& encoding, const std::string& like,
                         const std::optional<Geometry>& geometry) {
  Header header = like.empty() ? Header() : read_header(like);
  const Version& version = header.version;
  if (like.empty()) {
    header.set(header_bytes, {static_cast<double>(version.bytes)});
    header.set(version.pixdim, std::vector<double>(8, 1));
    if (geometry) set_geometry(header, *geometry);
  }
  header.bytes.replace(version.magic_offset, 3, version.magic);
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
  header.bytes.append(extension_flag_bytes, '\0');
  header.set(version.data_offset, {static_cast<double>(header.bytes.size())});
  encoding.is_big_endian = header.is_big_endian;
  return header.bytes;
}

}  // namespace tilewise
