#include "io/formats/orientation.hpp"

#include <cmath>
#include <numeric>
#include "base/error.hpp"

namespace tilewise {

namespace {

using Vector = VoxelAffine::Vector;

/// The two directions of each axis of the world, the positive one first.
constexpr std::string_view directions = "RLAPSI";
/// The tolerance in voxels. Headers round to floats, and a qform's quaternion amplifies the error.
constexpr double rounding = 0.05;

int world_axis(char letter) { return static_cast<int>(directions.find(letter) / 2); }

double inner(const Vector& a, const Vector& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

double length(const Vector& vector) { return std::sqrt(inner(vector, vector)); }

double cosine(const Vector& a, const Vector& b) {
  const double lengths = length(a) * length(b);
  return lengths > 0 ? inner(a, b) / lengths : 0;
}

std::vector<Vector> steps_along(const VoxelAffine& affine, const Axes& axes) {
  return select(std::vector(affine.steps.begin(), affine.steps.end()), axes);
}

/// Greedily matches each `wanted` direction to one of the `steps`, most nearly parallel first.
Reorientation nearest(const std::vector<Vector>& steps, const std::vector<Vector>& wanted) {
  const int count = count_of(steps);
  std::vector<std::pair<int, int>> pairs;
  for (int step = 0; step < count; ++step) {
    for (int place = 0; place < count; ++place) pairs.emplace_back(step, place);
  }
  std::ranges::stable_sort(pairs, std::greater(), [&](const auto& pair) {
    return std::abs(cosine(steps[pair.first], wanted[pair.second]));
  });
  Reorientation result{Axes(count, -1), std::vector<bool>(count)};
  for (const auto& [step, place] : pairs) {
    if (result.axes[place] >= 0 || std::ranges::count(result.axes, step) > 0) continue;
    result.axes[place] = step;
    result.flips[place] = cosine(steps[step], wanted[place]) < 0;
  }
  return result;
}

/// A corner of the field of view. Bit i of `corner` picks the far end of the i-th axis after
/// `turn`.
Vector corner_of(const VoxelGrid& grid, const Reorientation& turn, int corner) {
  Vector position = grid.affine.origin;
  for (int i = 0; i < count_of(turn.axes); ++i) {
    const int axis = turn.axes[i];
    const bool is_far = ((corner >> i & 1) != 0) != turn.flips[i];
    const double index = (is_far ? static_cast<double>(grid.shape[axis]) : 0) - 0.5;
    for (int k = 0; k < 3; ++k) position[k] += index * grid.affine.steps[grid.axes[axis]][k];
  }
  return position;
}

std::string described(const VoxelGrid& grid) {
  const auto& [steps, origin] = grid.affine;
  std::array<std::string, 3> rows;
  for (int k = 0; k < 3; ++k)
    rows[k] = fmt::format("{:.6g}", fmt::join(std::array{steps[0][k] + 0.0, steps[1][k] + 0.0,
                                                         steps[2][k] + 0.0, origin[k] + 0.0},
                                              " "));
  return fmt::format("{} has {} voxels, the orientation {} and the affine [{}]", grid.name,
                     format_shape(grid.shape), orientation_of(grid.affine), fmt::join(rows, "; "));
}

/// The permutation of all `rank` axes of an array, where `turn` permutes the trailing ones.
Axes all_axes(const Reorientation& turn, int rank) {
  const int first = rank - count_of(turn.axes);
  ensure(first >= 0, "an array has fewer axes than its reorientation");
  Axes axes = axis_range(0, first);
  for (const int axis : turn.axes) axes.push_back(first + axis);
  return axes;
}

}  // namespace

std::string orientation_of(const VoxelAffine& affine) {
  const Reorientation from_ras =
      nearest(steps_along(affine, {0, 1, 2}), {{1, 0, 0}, {0, 1, 0}, {0, 0, 1}}).inverse();
  std::string letters;
  for (int i = 0; i < 3; ++i)
    letters += directions[2 * from_ras.axes[i] + (from_ras.flips[i] ? 1 : 0)];
  return letters;
}

bool is_orientation(std::string_view letters) {
  return letters.size() == 3 && letters.find_first_not_of(directions) == std::string_view::npos &&
         is_permutation({world_axis(letters[0]), world_axis(letters[1]), world_axis(letters[2])});
}

Reorientation Reorientation::between(std::string_view from, std::string_view to, int space) {
  Reorientation result;
  if (!is_orientation(to)) return result;
  from = from.substr(0, space);
  for (const char letter : to) {
    const auto* found = std::ranges::find(from, world_axis(letter), world_axis);
    if (found == from.end()) continue;
    result.axes.push_back(static_cast<int>(found - from.begin()));
    result.flips.push_back(*found != letter);
  }
  return result;
}

Reorientation Reorientation::inverse() const {
  Reorientation result{tilewise::inverse(axes)};
  for (const int axis : result.axes) result.flips.push_back(flips[axis]);
  return result;
}

bool Reorientation::is_identity() const {
  return std::ranges::is_sorted(axes) && std::ranges::count(flips, true) == 0;
}

Volume Reorientation::apply(Volume source) const {
  if (is_identity()) return source;
  const int rank = count_of(source.shape);
  Volume result = rearranged(std::move(source), all_axes(*this, rank));
  for (int i = 0; i < count_of(axes); ++i) {
    if (flips[i]) result = flipped(std::move(result), rank - count_of(axes) + i);
  }
  return result;
}

Shape Reorientation::apply(const Shape& shape) const {
  return select(shape, all_axes(*this, count_of(shape)));
}

Box Reorientation::apply(const Box& box, const Shape& whole) const {
  Box result = select(box, all_axes(*this, count_of(box)));
  const Shape shape = apply(whole);
  for (int i = 0; i < count_of(axes); ++i) {
    const int axis = count_of(box) - count_of(axes) + i;
    if (flips[i]) result[axis] = {shape[axis] - result[axis].end, shape[axis] - result[axis].begin};
  }
  return result;
}

Reorientation alignment(const VoxelGrid& other, const VoxelGrid& scan,
                        bool allows_other_resolution) {
  const int space = count_of(scan.axes);
  const std::vector<Vector> steps = steps_along(other.affine, other.axes);
  Reorientation turn = nearest(steps, steps_along(scan.affine, scan.axes));
  const Reorientation as_stored{axis_range(0, space), std::vector<bool>(space)};
  const bool has_same_shape = turn.apply(other.shape) == scan.shape;
  bool agrees = has_same_shape || allows_other_resolution;
  for (int corner = 0; corner < 1 << space; ++corner) {
    Vector gap = corner_of(other, turn, corner);
    std::ranges::transform(gap, corner_of(scan, as_stored, corner), gap.begin(), std::minus());
    for (int axis = 0; axis < 3; ++axis) {
      const Vector& step = scan.affine.steps[axis];
      // Resampling keeps either the edges of the field of view or the first voxel's centre.
      const auto place = std::ranges::find(scan.axes, axis) - scan.axes.begin();
      const double slack = has_same_shape || place == space
                               ? 0
                               : std::abs(length(steps[turn.axes[place]]) - length(step)) / 2;
      agrees =
          agrees && std::abs(cosine(gap, step)) * length(gap) <= rounding * length(step) + slack;
    }
  }
  if (!agrees) {
    reject(
        "a pair lies on different grids: {}, but {}. Resample the second onto the first's grid or, "
        "if their voxels do correspond, save it with the first's affine.",
        described(scan), described(other));
  }
  return turn;
}

}  // namespace tilewise
