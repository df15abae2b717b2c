#include "ops/fused.hpp"

#include <map>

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

/// Emits all instructions; the compiler removes those that `results` do not need.
Sweep sweep_for(const Call& call, const Nest& nest, const Pattern& pattern, const Axes& results,
                const Settings& settings) {
  const Fused::Code& code = op_of<Fused>(call).code;
  Sweep sweep(widened(call.results[0].dtype), settings);
  std::vector<std::string> variables;
  for (int i = 0; i < count_of(nest); ++i)
    variables.push_back(pattern[i] ? sweep.reduce(nest[i].extent) : sweep.keep(nest[i].extent));
  if (!nest.empty()) sweep.vectorize();
  const auto place_of = [&](int tensor) {
    Sweep::Place place{View::of(call, tensor)};
    for (int i = 0; i < count_of(nest); ++i)
      place.terms.push_back({variables[i], nest[i].strides[tensor], i + 1 == count_of(nest)});
    return place;
  };
  std::vector<std::string> registers;
  for (int i = 0; i < code.operands; ++i) registers.push_back(sweep.read(place_of(i)));
  for (const double constant : code.constants) registers.push_back(literal(constant));
  for (const auto& [formula, arguments] : code.instructions) {
    registers.push_back(
        sweep.compute(expression_of(formula, select(registers, arguments), call.results[0].dtype)));
  }
  for (const int i : results) {
    using enum Sweep::Fold;
    const auto [source, reduction] = code.results[i];
    const bool is_reduced = volume(call.results[i].box) < volume(call.loops);
    sweep.write(place_of(code.operands + i), registers[source],
                is_reduced ? (reduction == Reduction::sum ? sum : max) : none);
  }
  return sweep;
}

}  // namespace

Recipe lower_fused(const Call& call, const Settings& settings) {
  const std::vector<Layout> tensors = joined(call.operands, call.results);
  const Layout& leader =
      *std::ranges::max_element(tensors, {}, [](const Layout& each) { return volume(each.box); });
  Nest nest = make_nest(shape_of(call.loops), leader.order(), tensors);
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
