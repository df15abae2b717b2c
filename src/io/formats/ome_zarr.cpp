#include "io/formats/ome_zarr.hpp"

#include "io/formats/zarr_metadata.hpp"

namespace tilewise {
namespace {

using Json = nlohmann::json;

OmeLevel level_of(const Json& image, const Json& dataset, const std::string& folder) {
  // Before version 0.3 the axes were always these, and before 0.4 they were just names.
  const Json axes = image.value("axes", Json{"t", "c", "z", "y", "x"});
  std::vector<double> scale(axes.size(), 0);
  std::vector<double> origin(axes.size(), 0);
  for (const Json* owner : {&dataset, &image}) {
    for (const Json& step : owner->value("coordinateTransformations", Json::array())) {
      for (std::size_t axis = 0; axis < axes.size(); ++axis) {
        if (step.contains("scale")) {
          const double factor = step.at("scale").at(axis);
          scale[axis] = scale[axis] == 0 ? factor : scale[axis] * factor;
          origin[axis] *= factor;
        }
        if (step.contains("translation"))
          origin[axis] += step.at("translation").at(axis).get<double>();
      }
    }
  }
  Axes space;
  std::string unit;
  for (int axis = 0; axis < count_of(axes) && space.size() < 3; ++axis) {
    const Json& one = axes.at(axis);
    const std::string name = one.is_string() ? one : one.at("name");
    const bool is_named_so = name == "z" || name == "y" || name == "x";
    if (one.contains("type") ? one.at("type") != "space" : !is_named_so) continue;
    space.push_back(axis);
    if (one.contains("unit") && one.at("unit").is_string()) unit = one.at("unit");
  }
  return {child_key(folder, dataset.at("path")), count_of(axes),
          Geometry::of_grid(space, select(scale, space), select(origin, space), unit)};
}

}  // namespace

std::vector<OmeLevel> ome_levels(const ZarrStore& store, const std::string& folder,
                                 const std::string& name) {
  try {
    Json attributes = read_zarr_attributes(store, folder);
    if (attributes.contains("ome")) attributes = Json(attributes.at("ome"));
    std::vector<OmeLevel> levels;
    if (!attributes.contains("multiscales")) return levels;
    const Json& image = attributes.at("multiscales").at(0);
    for (const Json& dataset : image.at("datasets"))
      levels.push_back(level_of(image, dataset, folder));
    return levels;
  } catch (const Json::exception& error) {
    reject("{} has damaged OME metadata: {}. Write it again.", name, error.what());
  }
}

void write_ome_group(const std::string& folder, int rank, const Geometry& geometry) {
  const int space = count_of(geometry.axes);
  Json axes = Json::array();
  std::vector<double> scale(rank - space, 1);
  std::vector<double> origin(rank - space, 0);
  if (rank > space) axes.push_back({{"name", "c"}, {"type", "channel"}});
  for (int i = 0; i < space; ++i) {
    axes.push_back({{"name", std::string(1, "zyx"[3 - space + i])}, {"type", "space"}});
    if (!geometry.unit.empty()) axes.back()["unit"] = geometry.unit;
    scale.push_back(geometry.spacing[i] > 0 ? geometry.spacing[i] : 1);
    origin.push_back(geometry.is_oriented ? 0 : geometry.affine.origin[space - 1 - i]);
  }
  const Json steps = {{{"type", "scale"}, {"scale", scale}},
                      {{"type", "translation"}, {"translation", origin}}};
  const Json level = {{"path", "0"}, {"coordinateTransformations", steps}};
  const Json image = {{"version", "0.4"},
                      {"name", "prediction"},
                      {"axes", axes},
                      {"datasets", Json::array({level})}};
  write_durably(folder + "/.zattrs", Json{{"multiscales", Json::array({image})}}.dump(1));
  write_durably(folder + "/.zgroup", R"({"zarr_format": 2})");
}

}  // namespace tilewise
