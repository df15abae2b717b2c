#include <filesystem>

#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "io/formats/raw.hpp"
#include "io/libraries/tiff_file.hpp"
#include "io/libraries/tiff_stack.hpp"

namespace tilewise::libraries {
namespace {

using Pages = std::vector<TiffFile::Page>;

TiffStack imagej_stack(const TiffFile& file, std::string_view text) {
  std::map<std::string, std::string> facts;
  while (!text.empty()) {
    const std::string_view line = take_line(text);
    facts[std::string(line.substr(0, line.find('=')))] = line.substr(line.find('=') + 1);
  }
  const auto count = [&](const char* key) { return parse_integer(facts[key]).value_or(1); };
  TiffStack stack{{count("frames"), count("slices"), count("channels")}, "TZC"};
  if (stack.shape == Shape{1, 1, 1}) stack.shape[1] = count("images");
  const std::string unit = facts["unit"];
  if (unit.empty() || unit.starts_with("pixel")) return stack;
  static const std::map<std::string, std::string> units = {
      {"um", "micrometer"}, {"micron", "micrometer"}, {"\\u00B5m", "micrometer"},
      {"nm", "nanometer"},  {"mm", "millimeter"},     {"cm", "centimeter"}};
  if (units.contains(unit)) stack.unit = units.at(unit);
  stack.spacing = {{'X', 1.0 / file.field<float>(TIFFTAG_XRESOLUTION, 1)},
                   {'Y', 1.0 / file.field<float>(TIFFTAG_YRESOLUTION, 1)},
                   {'Z', parse_number(facts["spacing"]).value_or(1)}};
  return stack;
}

Axes longer_axes(const Shape& shape) {
  Axes axes = axis_range(0, count_of(shape));
  std::erase_if(axes, [&](int axis) { return shape[axis] == 1; });
  return axes;
}

/// The stack's axes, and then a page's four.
Volume stack_of_pages(const std::shared_ptr<TiffFile>& file, const Pages& pages,
                      const TiffStack& stack) {
  const std::string name = name_in_file("", file->path());
  using OpenPages = std::pair<std::shared_ptr<TiffFile>, Pages>;
  std::map<std::string, OpenPages> files = {{"", {file, pages}}};
  std::map<Index, std::pair<std::shared_ptr<TiffFile>, TiffFile::Page>> planes;
  for (const TiffStack::Run& run : stack.runs) {
    auto& [own, listed] = files[run.file];
    if (!own) {
      own = std::make_shared<TiffFile>(
          std::filesystem::path(file->path()).replace_filename(run.file), "rmc");
      listed = own->pages();
    }
    for (Index i = 0;
         i < run.count && 0 <= run.first_page && run.first_page + i < std::ssize(listed); ++i)
      planes[run.first_plane + i] = {own, listed[run.first_page + i]};
  }
  for (Index plane = 0; plane < entries(stack.shape); ++plane) {
    if (!planes.contains(plane))
      reject("{} is truncated: it lacks plane {} of {}. Copy or write it again.", name, plane,
             entries(stack.shape));
    if (planes[plane].second.format != planes[0].second.format)
      reject("{} has pages of different sizes or types, so they are no volume. Save them apart.",
             name);
  }
  const Shape shape = joined(stack.shape, planes[0].second.format.shape);
  file->encoding(planes[0].second.format);
  return {name, shape,
          [all = std::make_shared<decltype(planes)>(std::move(planes)), outer = stack.shape](
              const Box& box, const Landing& landing) {
            const int rank = count_of(outer);
            const Box inner(box.begin() + rank, box.end());
            for_each_cell(Box(box.begin(), box.begin() + rank), Shape(rank, 1),
                          [&](const Position& at, const Box& cell) {
                            const auto& [own, page] = all->at(dot(at, row_major_strides(outer)));
                            own->read(page, inner,
                                      {landing.of(joined(cell, inner), box).corner,
                                       drop_front(landing.strides, rank)});
                          });
          }};
}

/// ImageJ past 4 GiB and tifffile may give only the first page a directory, and put the others'
/// data behind its.
Volume contiguous_pages(const TiffFile& file, const TiffFile::Page& first, const TiffStack& stack) {
  Encoding encoding = file.encoding(first.format);
  encoding.is_big_endian = TIFFIsBigEndian(file.get()) != 0;
  return raw_volume(name_in_file("", file.path()), joined(stack.shape, first.format.shape),
                    encoding, plain_bytes(std::make_shared<const OpenFile>(file.path())),
                    static_cast<Index>(TIFFGetStrileOffset(file.get(), 0) & (max_entries - 1)));
}

/// The shape that tifffile has noted, and the letters of its axes, if any.
std::pair<Shape, std::string> noted_shape(const std::string& description) {
  const auto notes = nlohmann::json::parse(description, nullptr, false);
  const auto is_extent = [](const nlohmann::json& item) { return item.is_number_unsigned(); };
  if (!notes.contains("shape") || !notes["shape"].is_array() ||
      !std::ranges::all_of(notes["shape"], is_extent))
    return {};
  const bool has_axes = notes.contains("axes") && notes["axes"].is_string() &&
                        notes["axes"].get<std::string>().size() == notes["shape"].size();
  return {notes["shape"], has_axes ? notes["axes"].get<std::string>() : ""};
}

Scan with_named_axes(Volume volume, const std::string& letters, const TiffStack& stack) {
  Axes space;
  std::vector<double> spacing;
  for (int axis = 0; axis < count_of(letters); ++axis) {
    const char letter = letters[axis];
    if (std::string_view("ZYX").find(letter) == std::string_view::npos || space.size() == 3)
      continue;
    space.push_back(axis);
    spacing.push_back(stack.spacing.contains(letter) ? stack.spacing.at(letter) : 0);
  }
  const std::size_t channels = letters.find_first_of("CS");
  return {std::move(volume), Geometry::of_grid(space, spacing, {}, stack.unit),
          channels == std::string::npos ? new_axis : static_cast<int>(channels)};
}

}  // namespace

Scan open_tiff(const ScanRequest& request) {
  const std::string name = name_in_file("", request.path);
  const auto file = std::make_shared<TiffFile>(request.path, "rmc");
  Pages pages = file->pages();
  const std::string description = file->field<const char*>(TIFFTAG_IMAGEDESCRIPTION, "");
  const Shape page = pages[0].format.shape;
  require_sane_shape(page, name);
  const bool is_ome = trimmed(description).ends_with("OME>");
  if (!is_ome && !request.key.empty())
    reject("{} holds one array, which has no name. Leave out the key '{}'.", name, request.key);
  const auto [noted, noted_letters] =
      description.starts_with('{') ? noted_shape(description) : std::pair<Shape, std::string>();

  TiffStack stack;
  if (is_ome) {
    stack = read_ome_xml(description, request, page[0] * page[3]);
  } else {
    if (!pages[0].is_reduced)
      std::erase_if(pages, [](const TiffFile::Page& one) { return one.is_reduced; });
    stack = {{std::ssize(pages)}, "Z"};
    if (description.starts_with("ImageJ=")) stack = imagej_stack(*file, description);
    if (!noted.empty()) {
      require_sane_shape(noted, name);
      const Shape own = select(page, longer_axes(page));
      stack.shape = select(noted, longer_axes(noted));
      const int outer = count_of(stack.shape) - count_of(own);
      if (outer < 0 || drop_front(stack.shape, outer) != own)
        reject("{} claims the shape {}, but has pages of {}. Write it again.", name,
               format_shape(noted), format_shape(own));
      stack.shape.resize(outer);
      if (outer == 0) stack.shape = {1};
    }
    require_sane_shape(joined(stack.shape, {entries(page)}), name);
    stack.runs = {{0, entries(stack.shape), 0}};
  }
  // Pages that were appended one at a time each note just their own shape.
  const bool is_appended = !noted.empty() && entries(stack.shape) == 1 && pages.size() > 1;
  if (is_appended) stack = {{std::ssize(pages)}, "Z", {{0, std::ssize(pages), 0}}};
  const bool is_contiguous =
      !is_ome && pages.size() == 1 && entries(stack.shape) > 1 && pages[0].format.bits > 1 &&
      TIFFIsTiled(file->get()) == 0 &&
      file->field<std::uint16_t>(TIFFTAG_COMPRESSION, COMPRESSION_NONE) == COMPRESSION_NONE;
  const Volume whole =
      is_contiguous ? contiguous_pages(*file, pages[0], stack) : stack_of_pages(file, pages, stack);

  Axes axes = longer_axes(whole.shape);
  if (!noted.empty() && !is_appended) {
    for (int axis = 0; axis < count_of(noted); ++axis) {
      if (noted[axis] == 1) axes.insert(axes.begin() + axis, new_axis);
    }
    const Volume volume = rearranged(whole, axes);
    const bool has_colours = noted_letters.empty() && page[3] > 1 && noted.size() <= 4;
    const std::string letters =
        has_colours ? std::string("ZYXS").substr(4 - noted.size()) : noted_letters;
    return letters.empty() ? Scan{volume} : with_named_axes(volume, letters, stack);
  }
  const int rows = count_of(stack.shape) + 1;
  axes = joined(axes, {rows, rows + 1});
  std::ranges::sort(axes);
  axes.erase(std::ranges::unique(axes).begin(), axes.end());
  std::string letters;
  for (const int axis : axes) letters += (stack.letters + "SYXS")[axis];
  return with_named_axes(rearranged(whole, axes), letters, stack);
}

void write_tiff(const std::string& path, const Volume& source, Encoding encoding,
                const Geometry& geometry) {
  const Shape& shape = source.shape;
  const TiffFile file(path, entries(shape) * encoding.size < Index{1} << 31 ? "w" : "w8");
  TIFF* const tiff = file.get();
  const Index strip_rows = std::clamp<Index>((Index{1} << 18) / shape[3], 1, shape[2]);
  const auto set = [&](ttag_t tag, Index value) {
    file.check(TIFFSetField(tiff, tag, static_cast<std::uint32_t>(value)) != 0);
  };
  file.check(TIFFSetField(tiff, TIFFTAG_IMAGEDESCRIPTION,
                          write_ome_xml(shape, encoding, geometry).c_str()) != 0);
  for_each_cell(
      whole_box(shape), {1, 1, strip_rows, shape[3]}, [&](const Position& place, const Box& cell) {
        if (place[2] == 0) {
          set(TIFFTAG_IMAGELENGTH, shape[2]);
          set(TIFFTAG_IMAGEWIDTH, shape[3]);
          set(TIFFTAG_BITSPERSAMPLE, Index{8} * encoding.size);
          set(TIFFTAG_SAMPLESPERPIXEL, 1);
          set(TIFFTAG_SAMPLEFORMAT,
              encoding.kind == 'f' ? SAMPLEFORMAT_IEEEFP
                                   : (encoding.kind == 'i' ? SAMPLEFORMAT_INT : SAMPLEFORMAT_UINT));
          set(TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_MINISBLACK);
          set(TIFFTAG_PLANARCONFIG, PLANARCONFIG_CONTIG);
          set(TIFFTAG_COMPRESSION,
              encoding.kind == 'f' ? COMPRESSION_NONE : COMPRESSION_ADOBE_DEFLATE);
          set(TIFFTAG_ROWSPERSTRIP, strip_rows);
        }
        std::string bytes =
            encode(encoding, source.values<double>(intersect(cell, whole_box(shape))));
        file.check(TIFFWriteEncodedStrip(tiff, static_cast<std::uint32_t>(place[2]), bytes.data(),
                                         std::ssize(bytes)) >= 0);
        if (cell[2].end >= shape[2]) file.check(TIFFWriteDirectory(tiff) != 0);
      });
}

}  // namespace tilewise::libraries
