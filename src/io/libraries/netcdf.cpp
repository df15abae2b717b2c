#include <netcdf.h>

#include <cmath>
#include <filesystem>

#include "io/formats/hdf5.hpp"
#include "io/libraries/libraries.hpp"

namespace tilewise::libraries {
namespace {

/// The library is not thread-safe and may call HDF5, so all calls hold that one's lock.
class NetcdfFile {
 public:
  explicit NetcdfFile(const std::string& path) : path_(path) {
    const auto lock = enter_hdf5();
    // The library would take some relative names for URLs.
    check(nc_open(std::filesystem::canonical(path).c_str(), NC_NOWRITE, &id));
  }
  NetcdfFile(const NetcdfFile&) = delete;
  NetcdfFile& operator=(const NetcdfFile&) = delete;
  ~NetcdfFile() {
    const auto lock = enter_hdf5();
    nc_close(id);
  }

  void check(int status) const {
    if (status != NC_NOERR)
      reject("cannot read '{}' as NetCDF: {}. Copy or write it again.", path_, nc_strerror(status));
  }

  struct Variable {
    int id;
    std::string name;
    nc_type type;
    std::vector<int> dimensions;
    Names dimension_names;
    Shape shape;

    bool is_coordinate() const { return dimension_names == Names{name}; }
  };

  std::vector<Variable> variables() const {
    int count = 0;
    check(nc_inq_nvars(id, &count));
    std::vector<Variable> all(count);
    std::array<char, NC_MAX_NAME + 1> text{};
    for (int number = 0; Variable& one : all) {
      int rank = 0;
      one.id = number++;
      check(nc_inq_var(id, one.id, text.data(), &one.type, &rank, nullptr, nullptr));
      one.name = text.data();
      one.dimensions.resize(rank);
      check(nc_inq_vardimid(id, one.id, one.dimensions.data()));
      for (const int dimension : one.dimensions) {
        std::size_t extent = 0;
        check(nc_inq_dim(id, dimension, text.data(), &extent));
        one.dimension_names.emplace_back(text.data());
        one.shape.push_back(static_cast<Index>(extent));
      }
    }
    return all;
  }

  /// Coordinates and scalars do not count unless the key names them.
  Variable find(const ScanRequest& request) const {
    std::vector<Variable> all = variables();
    const std::string key = std::filesystem::path(request.key).relative_path();
    if (const auto found = std::ranges::find(all, key, &Variable::name); found != all.end())
      return *found;
    std::erase_if(all,
                  [](const Variable& one) { return one.is_coordinate() || one.shape.empty(); });
    if (key.empty() && all.size() == 1) return all[0];
    Names names;
    for (const Variable& one : all) names.push_back(one.name);
    reject("'{}' has {}the variables [{}]. {}", path_,
           key.empty() ? "" : fmt::format("no '{}', but ", key), fmt::join(names, ", "),
           request.remedy);
  }

  /// "true" and "false" are 1 and 0.
  std::vector<double> attribute(const Variable& variable, const std::string& name) const {
    nc_type type = NC_NAT;
    std::size_t count = 0;
    if (nc_inq_att(id, variable.id, name.c_str(), &type, &count) != NC_NOERR) return {};
    if (type == NC_CHAR) {
      std::string text(count, '\0');
      check(nc_get_att_text(id, variable.id, name.c_str(), text.data()));
      if (name != "_Unsigned") reject("'{}' has text for its {}. Use a number.", path_, name);
      return {text.starts_with("true") ? 1.0 : 0.0};
    }
    std::vector<double> values(count);
    check(nc_get_att_double(id, variable.id, name.c_str(), values.data()));
    return values;
  }

  std::vector<double> values(const Variable& variable, const Box& box) const {
    const auto lock = enter_hdf5();
    const Position corner = corner_of(box);
    const Shape shape = shape_of(box);
    std::vector<double> all(volume(box));
    check(nc_get_vara_double(
        id, variable.id, std::vector<std::size_t>(corner.begin(), corner.end()).data(),
        std::vector<std::size_t>(shape.begin(), shape.end()).data(), all.data()));
    return all;
  }

  /// The library would read zeros past the end of a classic file. That is a header, whose size
  /// follows from its contents, and then the variables.
  void require_whole() const {
    int format = 0;
    int dimensions = 0;
    int unlimited = 0;
    check(nc_inq_format(id, &format));
    check(nc_inq(id, &dimensions, nullptr, nullptr, &unlimited));
    const Index count = format == NC_FORMAT_CDF5 ? 8 : 4;
    const Index list = 4 + count;
    std::array<char, NC_MAX_NAME + 1> text{};
    const auto name_bytes = [&](std::string_view name) {
      return count + round_up(std::ssize(name), 4);
    };
    const auto attribute_bytes = [&](int variable) {
      Index bytes = list;
      for (int i = 0; nc_inq_attname(id, variable, i, text.data()) == NC_NOERR; ++i) {
        nc_type type = NC_NAT;
        std::size_t length = 0;
        check(nc_inq_att(id, variable, text.data(), &type, &length));
        bytes += name_bytes(text.data()) + list +
                 round_up(static_cast<Index>(length) * nctypelen(type), 4);
      }
      return bytes;
    };
    Index needed = 3 * list + attribute_bytes(NC_GLOBAL);
    for (int i = 0; i < dimensions; ++i) {
      check(nc_inq_dimname(id, i, text.data()));
      needed += name_bytes(text.data()) + count;
    }
    for (const Variable& one : variables()) {
      if (!is_within_limits(one.shape))
        require_sane_shape(one.shape, name_in_file(one.name, path_));
      needed += name_bytes(one.name) + count * (1 + std::ssize(one.shape)) +
                attribute_bytes(one.id) + list + (format == NC_FORMAT_CLASSIC ? 4 : 8) +
                entries(one.shape) * nctypelen(one.type);
    }
    if (static_cast<Index>(std::filesystem::file_size(path_)) < needed)
      reject("'{}' is truncated: it needs {} bytes. Copy or write it again.", path_, needed);
  }

  int id = -1;

 private:
  std::string path_;
};

std::optional<Geometry> geometry_in(const NetcdfFile& file, const NetcdfFile::Variable& variable) {
  const std::vector<NetcdfFile::Variable> all = file.variables();
  const int rank = count_of(variable.shape);
  const Axes space = axis_range(std::max(rank - 3, 0), rank);
  std::vector<double> spacing;
  std::vector<double> origin;
  for (const int axis : space) {
    const auto line =
        std::ranges::find(all, variable.dimension_names[axis], &NetcdfFile::Variable::name);
    const bool is_given = line != all.end() && line->is_coordinate() && line->type != NC_CHAR &&
                          line->type < NC_STRING && line->shape[0] > 1;
    const std::vector<double> at =
        is_given ? file.values(*line, whole_box(line->shape)) : std::vector{0.0, 0.0};
    const double step = (at.back() - at[0]) / (count_of(at) - 1);
    const bool is_even = std::ranges::adjacent_find(at, [&](double a, double b) {
                           return !(std::abs(b - a - step) <= 1e-2 * std::abs(step));
                         }) == at.end();
    spacing.push_back(is_even ? step : 0);
    origin.push_back(is_even ? at[0] : 0);
  }
  if (std::ranges::count(spacing, 0) == std::ssize(spacing)) return std::nullopt;
  return Geometry::of_grid(space, spacing, origin);
}

Scan scan_of_variable(const std::shared_ptr<const NetcdfFile>& file,
                      const NetcdfFile::Variable& variable, const ScanRequest& request) {
  const std::string name = name_in_file(variable.name, request.path);
  constexpr std::array types = {"?",  "i1", "text", "i2", "i4", "f4",
                                "f8", "u1", "u2",   "u4", "i8", "u8"};
  const Encoding encoding = parse_encoding(types.at(variable.type), name);
  const Shape shape = variable.shape.empty() ? Shape{1} : variable.shape;
  require_sane_shape(shape, name);
  const auto read = [=](const Box& box, const Landing& landing) {
    for_each_slab(box, row_major_order(count_of(box)), Index{1} << 18, [&](const Box& slab) {
      const std::vector<double> values = file->values(variable, slab);
      decode(encoding_of(DType::f64), reinterpret_cast<const std::byte*>(values.data()),
             row_major_strides(shape_of(slab)), shape_of(slab), landing.of(slab, box));
    });
  };
  Packing packing =
      cf_packing([&](const std::string& key) { return file->attribute(variable, key); }, name);
  if (const auto fill = netcdf_default_fill(encoding, packing);
      fill && file->attribute(variable, "_FillValue").empty())
    packing.missing.push_back(*fill);
  return {unpacked({name, shape, read}, encoding, packing, request.content),
          geometry_in(*file, variable)};
}

}  // namespace

Scan open_netcdf(const ScanRequest& request) {
  const auto lock = enter_hdf5();
  const auto file = std::make_shared<const NetcdfFile>(request.path);
  file->require_whole();
  return scan_of_variable(file, file->find(request), request);
}

Scan complete_netcdf4(const ScanRequest& request, const Volume& stored) {
  const auto lock = enter_hdf5();
  try {
    const auto file = std::make_shared<const NetcdfFile>(request.path);
    const NetcdfFile::Variable variable = file->find(request);
    // HDF5 lacks the last records of a variable that has fewer than others.
    if (variable.shape != stored.shape) return scan_of_variable(file, variable, request);
    return {stored, geometry_in(*file, variable)};
  } catch (const InputError&) {
    // The array is no variable of the root group, and so has no coordinates.
    return {stored};
  }
}

}  // namespace tilewise::libraries
