#include "inference/windows.hpp"

#include <cmath>
#include <set>

#include "base/error.hpp"

namespace tilewise {
namespace {

constexpr Index most_window_voxels = Index{1} << 31;
constexpr Index most_windows = Index{1} << 22;
constexpr double gaussian_width = 0.125;
constexpr float least_gaussian_weight = 1e-3F;

template <class T>
std::vector<T> for_each_axis(std::vector<T> given, int space, std::string_view what) {
  if (given.size() == 1) return std::vector(space, given[0]);
  if (count_of(given) != space)
    reject("the {} is [{}], but the sample has {} axes of space. Give one number, or one for each.",
           what, fmt::join(given, ", "), space);
  return given;
}

Position starts_along(Index extent, Index size, double overlap) {
  if (size >= extent) return {-((size - extent) / 2)};
  const Index step =
      std::max<Index>(static_cast<Index>(static_cast<double>(size) * (1 - overlap)), 1);
  Position starts;
  for (Index start = 0; start + size < extent; start += step) starts.push_back(start);
  starts.push_back(extent - size);
  return starts;
}

std::vector<float> gaussian_weights(const Shape& size) {
  std::vector<float> weights = {1};
  for (const Index extent : size) {
    std::vector<float> line(extent);
    for (Index i = 0; i < extent; ++i) {
      const double x = static_cast<double>(2 * i + 1 - extent) /
                       (2 * gaussian_width * static_cast<double>(extent));
      line[i] = static_cast<float>(std::exp(-x * x / 2));
    }
    for (const float outer : std::exchange(weights, {})) {
      for (const float inner : line) weights.push_back(outer * inner);
    }
  }
  for (float& weight : weights) weight = std::max(weight, least_gaussian_weight);
  return weights;
}

}  // namespace

Index WindowGrid::count() const {
  Index product = 1;
  for (const Position& own : starts) product *= std::ssize(own);
  return product;
}

Box WindowGrid::box(Index number) const {
  Box found(size.size());
  for (int axis = count_of(size) - 1; axis >= 0; number /= std::ssize(starts[axis--])) {
    const Index start = starts[axis][number % std::ssize(starts[axis])];
    found[axis] = {start, start + size[axis]};
  }
  return found;
}

WindowGrid sliding_windows(const Shape& space, Shape size, std::vector<double> overlap,
                           const std::string& blend) {
  if (blend != "constant" && blend != "gaussian")
    reject("blend is '{}'. Use constant or gaussian.", blend);
  if (space.empty() || space.size() > 3)
    reject("windows need 1 to 3 axes of space, but the sample has {}.", space.size());
  WindowGrid grid{for_each_axis(std::move(size), count_of(space), "window")};
  overlap = for_each_axis(std::move(overlap), count_of(space), "overlap");
  for (int axis = 0; axis < count_of(space); ++axis) {
    if (!(overlap[axis] >= 0 && overlap[axis] < 1))
      reject("the overlap is {}. Use a fraction from 0 to below 1.", overlap[axis]);
    if (grid.size[axis] < 1) grid.size[axis] = space[axis];
    grid.starts.push_back(starts_along(space[axis], grid.size[axis], overlap[axis]));
  }
  if (!is_within_limits(grid.size) || entries(grid.size) > most_window_voxels ||
      grid.count() > most_windows)
    reject("{} window(s) of {} are past the limits of 2^22 windows and 2^31 voxels in one.",
           grid.count(), format_shape(grid.size));
  grid.weights =
      blend == "gaussian" ? gaussian_weights(grid.size) : std::vector<float>(entries(grid.size), 1);
  return grid;
}

std::vector<Axes> mirrorings(const Axes& axes, int space) {
  const std::set<int> distinct(axes.begin(), axes.end());
  if (distinct.size() < axes.size() ||
      std::ranges::any_of(axes, [&](int axis) { return axis < 0 || axis >= space; }))
    reject("mirror has the axes [{}]. Name each at most once, from 0 to {}.", fmt::join(axes, ", "),
           space - 1);
  std::vector<Axes> subsets(1);
  for (const int axis : axes) {
    for (const Axes& subset : std::vector(subsets)) subsets.push_back(joined(subset, {axis}));
  }
  return subsets;
}

}  // namespace tilewise
