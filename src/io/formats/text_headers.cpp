#include "io/formats/text_headers.hpp"

#include <cmath>

namespace tilewise {
namespace {

/// Pads with spaces before the final `ending`.
std::string padded_header(const std::string& start, const std::string& ending) {
  const Index size = std::ssize(start) + std::ssize(ending);
  return start + std::string(round_up(size, 8) - size, ' ') + ending;
}

/// Formats without unoriented grids take the lengths and the origin as they are.
VoxelAffine in_lps(const Geometry& geometry) {
  return geometry.is_oriented ? with_xy_negated(geometry.affine) : geometry.affine;
}

}  // namespace

std::string nrrd_header(const Shape& shape, Encoding encoding, const Geometry& geometry) {
  const auto [steps, origin] = in_lps(geometry);
  const int space = geometry.is_oriented ? 3 : count_of(geometry.axes);
  const auto vector = [&](const VoxelAffine::Vector& all) {
    return fmt::format("({})", fmt::join(std::span(all).first(space), ","));
  };
  Names directions(shape.size(), "none");
  Names kinds(shape.size(), "list");
  for (const int axis : geometry.axes)
    std::tie(directions[axis], kinds[axis]) = std::pair(vector(steps[axis]), "domain");
  return padded_header(
      fmt::format("NRRD0004\ntype: {}\ndimension: {}\n{}\nsizes: {}\nspace directions: {}\nkinds: "
                  "{}\nendian: {}\nencoding: gzip\nspace origin: {}\n# Tilewise",
                  encoding.kind == 'f'
                      ? std::string(encoding.size == 4 ? "float" : "double")
                      : fmt::format("{}int{}", encoding.kind == 'u' ? "u" : "", 8 * encoding.size),
                  shape.size(),
                  geometry.is_oriented ? "space: left-posterior-superior"
                                       : fmt::format("space dimension: {}", space),
                  fmt::join(shape, " "), fmt::join(directions, " "), fmt::join(kinds, " "),
                  encoding.is_big_endian ? "big" : "little", vector(origin)),
      "\n\n");
}

std::string metaimage_header(const Shape& shape, Encoding encoding, const Geometry& geometry) {
  const auto [steps, origin] = in_lps(geometry);
  const int space = count_of(geometry.axes);
  Shape sizes;
  std::vector<double> spacing;
  std::vector<double> matrix;
  for (int axis = space - 1; axis >= 0; --axis) {
    sizes.push_back(shape[axis]);
    spacing.push_back(std::hypot(steps[axis][0], steps[axis][1], steps[axis][2]));
    for (int k = 0; k < space; ++k) matrix.push_back(steps[axis][k] / spacing.back());
  }
  static const std::map<std::string, std::string_view> types = {
      {"u1", "UCHAR"}, {"u2", "USHORT"}, {"i4", "INT"}, {"f4", "FLOAT"}, {"f8", "DOUBLE"}};
  return padded_header(
      fmt::format("ObjectType = Image\nNDims = {}\nBinaryData = True\nBinaryDataByteOrderMSB = "
                  "{}\nCompressedData = False\n"
                  "TransformMatrix = {}\nOffset = {}\nElementSpacing = {}\nElementNumberOfChannels "
                  "= {}\nDimSize = {}",
                  space, encoding.is_big_endian ? "True" : "False", fmt::join(matrix, " "),
                  fmt::join(std::span(origin).first(space), " "), fmt::join(spacing, " "),
                  count_of(shape) > space ? shape.back() : 1, fmt::join(sizes, " ")),
      fmt::format("\nElementType = MET_{}\nElementDataFile = LOCAL\n",
                  types.at(encoding.spelling().substr(1))));
}

}  // namespace tilewise
