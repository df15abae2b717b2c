#include "backend/gpu/sweep.hpp"

#include <algorithm>
#include <numeric>

#include <fmt/format.h>

#include "backend/gpu/sweep_writer.hpp"
#include "backend/gpu/text.hpp"

namespace tilewise::gpu {

std::string Sweep::add_loop(Index extent, bool is_reduced) {
  const auto number = std::ranges::count(loops_, is_reduced, &Loop::is_reduced);
  loops_.push_back({fmt::format("{}{}", is_reduced ? 'r' : 'k', number), extent, is_reduced});
  return loops_.back().name;
}

void Sweep::vectorize(Index granule) { granule_ = std::gcd(granule, loops_.back().extent); }

std::string Sweep::let(const std::string& expression, std::string_view type) {
  std::string name = fmt::format("n{}", names_++);
  lets_ += fmt::format("const {} {} = {};\n", type, name, expression);
  return name;
}

std::string Sweep::compute(const std::string& expression) {
  std::string name = fmt::format("n{}", names_++);
  computations_ += fmt::format("const T {} = {};\n", name, expression);
  return name;
}

void Sweep::note(const View& view) { expect_index(dot(view.layout.shape(), view.layout.strides)); }

std::string Sweep::read(Place place, std::string condition, std::string otherwise) {
  note(place.view);
  inputs_.push_back({std::move(place), std::move(condition), std::move(otherwise)});
  return fmt::format("x{}[v]", inputs_.size() - 1);
}

std::string Sweep::read_counter(const View& view) {
  read({view});
  return fmt::format("Index(*reinterpret_cast<const double*>(p{}))", inputs_.size() - 1);
}

std::string Sweep::uniform(std::uint64_t key, const std::string& counter, const std::string& index,
                           Index step, Index granule) {
  const std::string first = let(index, "Index");
  if (step != 1 || granule % 4 != 0 || granule_ % 4 != 0)
    return fmt::format("uniform_at({}ULL, {}, {} + v * Index({}))", key, counter, first, step);
  least_vector_ = 4;
  return fmt::format("uniform_in({}ULL, {}, ({} >> 2) + v / 4, v % 4)", key, counter, first);
}

void Sweep::write(Place place, std::string value, Fold fold, std::string divisor) {
  note(place.view);
  outputs_.push_back({std::move(place), std::move(value), fold, std::move(divisor)});
}

std::vector<Action> Sweep::emit(Recipe& recipe, bool in_stages) const {
  const Index parts = SweepWriter(*this).useful_parts();
  if (parts == 1 && !in_stages) return {SweepWriter(*this).action()};

  // Each part stores its partial results in 64 bits, and a second sweep reduces over the parts.
  const DType wide = is_floating(dtype_) ? DType::f64 : dtype_;
  Sweep first = *this;
  Sweep second(wide, settings_);
  std::vector<std::string> coordinates = {second.reduce(parts)};
  Shape shape = {parts};
  for (const Loop& loop : loops_) {
    if (loop.is_reduced) continue;
    coordinates.push_back(second.keep(loop.extent));
    shape.push_back(loop.extent);
  }
  const Layout layout = Layout::dense(wide, whole_box(shape), row_major_order(count_of(shape)));
  std::vector<std::string> of_part = coordinates;
  of_part[0] = "part";
  for (Output& output : first.outputs_) {
    if (output.fold == Fold::none) continue;
    const View totals{recipe.reserve(layout.bytes()), layout};
    second.write(output.place, second.read(entry_of(totals, coordinates)),
                 output.fold == Fold::max ? Fold::max : Fold::sum,
                 std::exchange(output.divisor, ""));
    output.place = entry_of(totals, of_part, loops_.back().is_reduced ? -1 : layout.rank() - 1);
    first.note(totals);
  }
  second.expect_index(largest_);
  return {SweepWriter(first).action(parts), SweepWriter(second).action()};
}

void Sweep::append_to(Recipe& recipe) const {
  const std::vector<Action> actions = emit(recipe);
  recipe.actions = joined(std::move(recipe.actions), actions);
}

Sweep::Place entry_of(const View& view, const std::vector<std::string>& coordinates, int running) {
  Sweep::Place place{view};
  for (int axis = 0; axis < view.layout.rank(); ++axis) {
    if (view.layout.box[axis].size() > 1)
      place.terms.push_back({coordinates[axis], view.layout.strides[axis], axis == running});
  }
  return place;
}

std::pair<std::vector<std::string>, int> walk(Sweep& sweep, const View& view) {
  const AxisOrder order = view.layout.order();
  std::vector<std::string> coordinates(order.size());
  for (const int axis : order) coordinates[axis] = sweep.keep(view.layout.box[axis].size());
  if (order.empty()) return {coordinates, -1};
  sweep.vectorize();
  return {coordinates, order.back()};
}

}  // namespace tilewise::gpu
