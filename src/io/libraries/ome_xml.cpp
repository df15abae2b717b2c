#include <filesystem>
#include <sstream>

#include <pugixml.hpp>

#include "io/libraries/tiff_stack.hpp"

namespace tilewise::libraries {
namespace {

struct LengthUnit {
  std::string_view symbol;
  std::string_view name;
  double metres;
};

constexpr std::array<LengthUnit, 6> length_units = {{{"µm", "micrometer", 1e-6},
                                                     {"nm", "nanometer", 1e-9},
                                                     {"mm", "millimeter", 1e-3},
                                                     {"cm", "centimeter", 1e-2},
                                                     {"m", "meter", 1},
                                                     {"Å", "angstrom", 1e-10}}};

/// Whatever their namespace's prefix.
std::vector<pugi::xml_node> children_named(pugi::xml_node parent, std::string_view wanted) {
  std::vector<pugi::xml_node> found;
  for (const pugi::xml_node child : parent.children()) {
    const std::string_view name = child.name();
    if (name.substr(name.find(':') + 1) == wanted) found.push_back(child);
  }
  return found;
}

pugi::xml_node pixels_of_image(const pugi::xml_document& document, const ScanRequest& request) {
  const std::vector<pugi::xml_node> images = children_named(document.document_element(), "Image");
  Names listed;
  for (const pugi::xml_node image : images) {
    const std::string name = image.attribute("Name").value();
    if (request.key.empty() ? images.size() == 1
                            : request.key == name || request.key == std::to_string(listed.size()))
      return joined(children_named(image, "Pixels"), {pugi::xml_node()})[0];
    listed.push_back(fmt::format("{} \"{}\"", listed.size(), name));
  }
  reject("'{}' has the images [{}]. {}", request.path, fmt::join(listed, ", "), request.remedy);
}

}  // namespace

TiffStack read_ome_xml(const std::string& text, const ScanRequest& request,
                       Index samples_per_pixel) {
  pugi::xml_document document;
  if (const pugi::xml_parse_result result = document.load_string(text.c_str()); !result)
    reject("'{}' has damaged OME-XML: {}. Write it again.", request.path, result.description());
  const pugi::xml_node pixels = pixels_of_image(document, request);
  const std::string order = pixels.attribute("DimensionOrder").value();
  if (!order.starts_with("XY") || !std::ranges::is_permutation(order, std::string_view("XYZCT")))
    reject("'{}' has the DimensionOrder \"{:.20}\". Write it again.", request.path, order);
  const auto attribute = [](pugi::xml_node node, const char* start, char letter,
                            const char* end = "") {
    return node.attribute(fmt::format("{}{}{}", start, letter, end).c_str());
  };
  TiffStack stack{.letters = {order.rbegin(), order.rend() - 2}};
  for (const char letter : stack.letters)
    stack.shape.push_back(attribute(pixels, "Size", letter).as_llong() /
                          (letter == 'C' ? samples_per_pixel : 1));
  require_sane_shape(stack.shape, name_in_file("", request.path));

  // Each length is converted to the unit of the first.
  double metres = 0;
  for (const char letter : {'X', 'Y', 'Z'}) {
    const auto* unit = std::ranges::find(
        length_units, attribute(pixels, "PhysicalSize", letter, "Unit").as_string("µm"),
        &LengthUnit::symbol);
    const double size = attribute(pixels, "PhysicalSize", letter).as_double();
    if (unit == length_units.end() || size <= 0) continue;
    if (metres == 0) std::tie(metres, stack.unit) = std::pair(unit->metres, unit->name);
    stack.spacing[letter] = size * (unit->metres / metres);
  }

  const std::string own = document.document_element().attribute("UUID").value();
  for (const pugi::xml_node data : children_named(pixels, "TiffData")) {
    Position first;
    for (const char letter : stack.letters)
      first.push_back(attribute(data, "First", letter).as_int());
    TiffStack::Run& run = stack.runs.emplace_back(
        dot(first, row_major_strides(stack.shape)),
        data.attribute("PlaneCount")
            .as_llong(data.attribute("IFD").empty() ? entries(stack.shape) : 1),
        data.attribute("IFD").as_int());
    for (const pugi::xml_node uuid : children_named(data, "UUID")) {
      if (uuid.text().get() != own)
        run.file = std::filesystem::path(uuid.attribute("FileName").value()).filename();
    }
  }
  if (stack.runs.empty()) stack.runs = {{0, entries(stack.shape), 0}};
  return stack;
}

std::string write_ome_xml(const Shape& shape, Encoding encoding, const Geometry& geometry) {
  pugi::xml_document document;
  pugi::xml_node root = document.append_child("OME");
  root.append_attribute("xmlns") = "http://www.openmicroscopy.org/Schemas/OME/2016-06";
  pugi::xml_node image = root.append_child("Image");
  image.append_attribute("ID") = "Image:0";
  pugi::xml_node pixels = image.append_child("Pixels");
  const auto set = [&](const std::string& name, const auto& value) {
    pixels.append_attribute(name.c_str()) = fmt::format("{}", value).c_str();
  };
  set("ID", "Pixels:0");
  set("DimensionOrder", "XYZCT");
  set("Type", encoding.kind == 'f'
                  ? std::string(encoding.size == 4 ? "float" : "double")
                  : fmt::format("{}int{}", encoding.kind == 'u' ? "u" : "", 8 * encoding.size));
  for (int axis = 0; axis < 4; ++axis) set(fmt::format("Size{}", "CZYX"[axis]), shape[axis]);
  set("SizeT", 1);
  const auto* unit = std::ranges::find(length_units, geometry.unit, &LengthUnit::name);
  for (int i = 0; i < count_of(geometry.axes); ++i) {
    if (geometry.spacing[i] == 0) continue;
    const std::string name = fmt::format("PhysicalSize{}", "XYZ"[count_of(geometry.axes) - 1 - i]);
    set(name, geometry.spacing[i]);
    if (unit != length_units.end() && unit != length_units.begin())
      set(name + "Unit", unit->symbol);
  }
  for (Index channel = 0; channel < shape[0]; ++channel) {
    pugi::xml_node node = pixels.append_child("Channel");
    node.append_attribute("ID") = fmt::format("Channel:0:{}", channel).c_str();
    node.append_attribute("SamplesPerPixel") = 1;
  }
  pixels.append_child("TiffData").append_attribute("PlaneCount") = shape[0] * shape[1];
  std::ostringstream text;
  document.save(text, "", pugi::format_raw);
  return text.str();
}

}  // namespace tilewise::libraries
