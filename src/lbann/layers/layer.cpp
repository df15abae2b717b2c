#include "lbann/layers/layer.hpp"
#include "ops/convert.hpp"

namespace tilewise {

void LayerScope::require_inputs(std::size_t count) {
  if (all_inputs.size() > count) {
    Axes firsts = axis_range(0, count_of(all_inputs));
    std::erase_if(firsts, [&](int i) {
      return std::ranges::find(input_names, input_names[i]) != input_names.begin() + i;
    });
    if (firsts.size() == count) {
      all_inputs = select(all_inputs, firsts);
      imaginary_inputs = select(imaginary_inputs, firsts);
      input_names = select(input_names, firsts);
    }
  }
  if (all_inputs.size() == count) return;
  reject("it takes {} parent(s), but has {}{}. Correct 'parents' here or 'children' elsewhere.",
         count, all_inputs.size(),
         all_inputs.empty() ? "" : fmt::format(" ('{}')", fmt::join(input_names, "', '")));
}

std::vector<Complex> LayerScope::complex_inputs() {
  std::vector<Complex> all;
  for (int i = 0; i < count_of(all_inputs); ++i)
    all.push_back(cast({all_inputs[i], imaginary_inputs[i]}, type));
  return all;
}

Complex LayerScope::cast(Complex z, NumberType wanted) {
  if (z.im && !wanted.is_complex) {
    notices().add("layer '{}' is real, so it drops the imaginary part of what it reads", name);
    z.im = {};
  }
  // Values are already rounded to the layer's own type on the edges between layers.
  const bool rounds = is_narrow(wanted.stored) && wanted.stored != type.stored;
  z = each_part(z, [&](Value part) {
    return rounds ? rounded(part, wanted.stored) : convert(part, wanted.arithmetic());
  });
  return {z.re, wanted.is_complex ? imaginary_part(z) : Value()};
}

Value LayerScope::noise(const Shape& sample, Variate variate) {
  const Value like = constant(*graph, 0, batch_of(sample));
  graph->hints[like.id()].is_batch = true;
  return random(like, variate);
}

std::vector<Complex> LayerKind::as_outputs(const Values& values) {
  std::vector<Complex> outputs;
  for (const Value value : values) outputs.push_back({value});
  return outputs;
}

const Values& LayerScope::some_inputs() const {
  if (all_inputs.empty()) reject("it has no parent. Name at least one in 'parents'.");
  return all_inputs;
}

const Values& LayerScope::matching_inputs() const {
  for (int i = 1; i < count_of(some_inputs()); ++i) {
    if (all_inputs[i].shape() != all_inputs[0].shape()) {
      reject("{} and {} differ in shape. Make them equal, with a reshape or tessellate if need be.",
             show_input(0), show_input(i));
    }
  }
  return all_inputs;
}

std::string LayerScope::show_input(int index) const {
  return fmt::format("'{}' ({})", input_names[index],
                     format_shape(all_inputs[index].sample_shape()));
}

void LayerScope::require_rank(int least, int most, std::string_view meaning) const {
  for (int i = 0; i < count_of(all_inputs); ++i) {
    const int rank = all_inputs[i].rank() - 1;
    if (rank < least || rank > most) {
      reject("it needs {}, but {} has rank {}. Put a reshape before it.", meaning, show_input(i),
             rank);
    }
  }
}

int LayerScope::axis(Index setting, std::string_view field) const {
  const int rank = some_inputs()[0].rank() - 1;
  if (setting < 0 || setting >= rank) {
    reject("'{}' is {}, but {} has no such axis. Use 0 to {}.", field, setting, show_input(),
           rank - 1);
  }
  return static_cast<int>(setting) + 1;
}

int LayerScope::signed_axis(Index setting, std::string_view field) const {
  const int rank = some_inputs()[0].rank() - 1;
  return axis(-rank <= setting && setting < 0 ? setting + rank : setting, field);
}

Shape LayerScope::checked_shape(Shape shape, std::string_view field) const {
  if (shape.empty() && !all_inputs.empty()) return all_inputs[0].sample_shape();
  if (shape.empty()) reject("it has no shape. Set '{}' or 'hint_layer'.", field);
  if (std::ranges::min(shape) < 1 || !is_within_limits(shape)) {
    reject("'{}' is {}. Use positive extents, with at most 2^48 entries in all.", field,
           format_shape(shape));
  }
  return shape;
}

}  // namespace tilewise
