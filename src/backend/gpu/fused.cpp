#include "ops/fused.hpp"

#include <map>
#include <numeric>

#include <fmt/ranges.h>

#include "backend/gpu/lowering.hpp"
#include "backend/gpu/sweep.hpp"
#include "backend/gpu/text.hpp"
#include "backend/nest.hpp"

namespace tilewise::gpu {
namespace {

/// For each loop, true if a result is reduced along it.
using Pattern = std::vector<bool>;

/// As in "Relu::gradient0(a, b)". An operator's struct has the operator's name.
std::string expression_of(Formula formula, const Names& arguments, DType dtype) {
  std::string name = formula.name();
  formula.is_value() ? name.append("::value") : name.replace(name.find('.'), 1, "::");
  if (dtype != DType::i64) return fmt::format("{}({})", name, fmt::join(arguments, ", "));
  return fmt::format("T({}(Integer({})))", name, fmt::join(arguments, "), Integer("));
}

/// The stream's index of the entry at the loops' variables. The nest's last tensor is the whole.
std::string draw(Sweep& sweep, const Call& call, const Nest& nest, const Names& variables,
                 std::uint64_t key, const Names& counters) {
  const Strides whole = row_major_strides(op_of<Fused>(call).shape);
  const Index corner = dot(corner_of(call.loops), whole);
  std::string index = fmt::format("{} * {} + {}", counters[1], whole[0], corner);
  Index granule = std::gcd(whole[0], corner);
  for (int i = 0; i < count_of(nest); ++i) {
    index += fmt::format(" + Index({}) * {}", variables[i], nest[i].strides.back());
    if (i + 1 < count_of(nest)) granule = std::gcd(granule, nest[i].strides.back());
  }
  return sweep.uniform(key, counters[0], index, nest.empty() ? 0 : nest.back().strides.back(),
                       granule);
}

void write_result(Sweep& sweep, Sweep::Place place, std::string value, const Fused::Result& result,
                  bool is_reduced) {
  using enum Sweep::Fold;
  if (!is_reduced && result.moment == 2) value = fmt::format("double({0}) * {0}", value);
  const Sweep::Fold plain = result.reduction == Reduction::sum ? sum : max;
  sweep.write(std::move(place), std::move(value),
              is_reduced ? std::array{plain, moment1, moment2}[result.moment] : none);
}

/// Emits all instructions; the compiler removes those that `results` do not need.
Sweep sweep_for(const Call& call, const Nest& nest, const Pattern& pattern, const Axes& results,
                const Settings& settings) {
  const auto& op = op_of<Fused>(call);
  const Fused::Code& code = op.code;
  const DType dtype = widened(op.arithmetic(call.types));
  Sweep sweep(dtype, settings);
  Names variables;
  for (int i = 0; i < count_of(nest); ++i)
    variables.push_back(pattern[i] ? sweep.reduce(nest[i].extent) : sweep.keep(nest[i].extent));
  if (!nest.empty()) sweep.vectorize();
  const auto place_of = [&](int tensor) {
    Sweep::Place place{View::of(call, tensor)};
    for (int i = 0; i < count_of(nest); ++i)
      place.terms.push_back({variables[i], nest[i].strides[tensor], i + 1 == count_of(nest)});
    return place;
  };
  const auto counter = [&](int source) {
    return source < code.operands
               ? sweep.read_counter(View::of(call, source))
               : fmt::format("Index({:a})", code.constants[source - code.operands]);
  };
  Names registers;
  for (int i = 0; i < code.operands; ++i) registers.push_back(sweep.read(place_of(i)));
  for (const double constant : code.constants) registers.push_back(literal(constant));
  for (const auto& [formula, sources, rounding, stream] : code.instructions) {
    std::string value = expression_of(formula, select(registers, sources), dtype);
    if (rounding) value = fmt::format("rounded<{}>({})", type_name(*rounding), value);
    if (stream)
      value =
          draw(sweep, call, nest, variables, *stream, {counter(sources[0]), counter(sources[1])});
    registers.push_back(sweep.compute(value));
  }
  for (const int i : results) {
    write_result(sweep, place_of(code.operands + i), registers[code.results[i].source],
                 code.results[i], volume(call.results[i].box) < volume(call.loops));
  }
  return sweep;
}

}  // namespace

Recipe lower_fused(const Call& call, const Settings& settings) {
  const auto& op = op_of<Fused>(call);
  const AxisOrder row_major = row_major_order(count_of(call.loops));
  std::vector<Layout> tensors = joined(call.operands, call.results);
  // The counters of random numbers are scalars.
  for (Layout& each : tensors) {
    if (each.box.empty())
      each = Layout::dense(each.dtype, Box(call.loops.size(), {0, 1}), row_major);
  }
  const AxisOrder order =
      std::ranges::max(tensors, {}, [](const Layout& each) { return volume(each.box); }).order();
  if (op.code.draws()) tensors.push_back({DType::f32, call.loops, row_major_strides(op.shape)});
  Nest nest = make_nest(shape_of(call.loops), order, tensors);
  std::erase_if(nest, [](const Loop& loop) { return loop.extent == 1; });

  std::map<Pattern, Axes> passes;
  for (int i = 0; i < count_of(call.results); ++i) {
    Pattern pattern;
    for (const Loop& loop : nest) pattern.push_back(loop.strides[count_of(call.operands) + i] == 0);
    passes[pattern].push_back(i);
  }
  // A result may overwrite an operand. So unreduced results are written in the last pass and, if
  // there are several passes, reduced results are written after all of them.
  if (const Pattern stored(nest.size(), false); passes.size() > 1 && passes.contains(stored)) {
    Axes& last = passes.rbegin()->second;
    last = joined(last, passes.extract(stored).mapped());
  }
  Recipe recipe;
  for (const Layout& operand : call.operands)
    recipe.reread_bytes += (std::ssize(passes) - 1) * operand.bytes();
  std::vector<Action> endings;
  for (const auto& [pattern, results] : passes) {
    const auto actions =
        sweep_for(call, nest, pattern, results, settings).emit(recipe, passes.size() > 1);
    recipe.actions.push_back(actions[0]);
    endings.insert(endings.end(), actions.begin() + 1, actions.end());
  }
  recipe.actions = joined(std::move(recipe.actions), endings);
  return recipe;
}

}  // namespace tilewise::gpu
