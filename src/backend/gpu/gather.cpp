#include "ops/gather.hpp"

#include <fmt/format.h>

#include "backend/gpu/lowering.hpp"
#include "backend/gpu/sweep.hpp"
#include "backend/gpu/text.hpp"

namespace tilewise::gpu {
namespace {

void pick(const Call& call, int axis, const Settings& settings, Recipe& recipe) {
  View table = View::of(call, 0);
  const View indices = View::of(call, 1);
  View result = View::of(call, 2);
  // Integers move as the doubles that have their bits.
  if (table.layout.dtype == DType::i64) table.layout.dtype = result.layout.dtype = DType::f64;
  Sweep sweep(DType::f64, settings);
  const auto [at, running] = walk(sweep, result);
  if (running == axis || indices.layout.box[running].size() > 1) sweep.vectorize(1);
  const Interval rows = table.layout.box[axis];
  // All lanes of a vector share one index.
  std::string index = sweep.read(entry_of(indices, at));
  index.replace(index.find('v'), 1, "0");
  std::vector<std::string> stored = at;
  stored[axis] = sweep.let(fmt::format("{0} >= {1} && {0} < {2} ? I(Index({0}) - {1}) : -1", index,
                                       rows.begin, rows.end));
  sweep.write(
      entry_of(result, at, running),
      sweep.read(entry_of(table, stored, running == axis ? -1 : running), stored[axis] + " >= 0"));
  sweep.append_to(recipe);
}

std::string offset_of(const Layout& layout, const std::vector<std::string>& at) {
  std::string sum = "0";
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (layout.box[axis].size() > 1)
      sum += fmt::format(" + {} * {}", at[axis], layout.strides[axis]);
  }
  return sum;
}

/// Each thread owns some rows of one column, and scans all indices for those rows. Atomic adds
/// would be faster, but nondeterministic.
Action add_back(const Call& call, int axis, const View& table, const Settings& settings) {
  const Layout& picked = call.operands[0];
  const Interval rows = table.layout.box[axis];
  Shape threads = table.layout.shape();
  threads[axis] = 1;
  const Index share = ceil_div(rows.size(), ceil_div(settings.busy_threads, entries(threads)));
  threads[axis] = ceil_div(rows.size(), share);

  std::vector<std::string> own;
  std::vector<std::string> at;
  std::string loops;
  for (int i = 0; i < picked.rank(); ++i) {
    own.push_back(fmt::format("k{}", i));
    const bool is_summed = i == axis || table.layout.box[i].size() == 1;
    at.push_back(is_summed ? fmt::format("r{}", i) : own[i]);
    if (is_summed)
      loops += fmt::format("for (I {0} = 0; {0} < {1}; ++{0}) ", at[i], picked.box[i].size());
  }
  std::vector<std::string> stored = own;
  stored[axis] = "row";
  const bool has_base = call.operands.size() > 2;
  const std::string entry = offset_of(table.layout, stored);
  const std::string code = fmt::format(
      "using T = {type};\nusing I = long long;\nconst I item = I(block) * block_threads + "
      "threadIdx.x;\n"
      "if (item < {items}) {{\n{names}T* const table = reinterpret_cast<T*>(p2);\n"
      "const I first = k{axis} * {share};\nconst I last = first + {share} < {rows} ? first + "
      "{share} : {rows};\n"
      "if ({needs_start}) for (I row = first; row < last; ++row) table[{entry}] = {start};\n"
      "{loops}{{\nconst double index = reinterpret_cast<const double*>(p1)[{index}];\n"
      "if (!(index >= first + {begin} && index < last + {begin})) continue;\nconst I row = "
      "I(index) - {begin};\n"
      "T& total = table[{entry}];\n"
      "total = Sum::of(total, T(decoded(reinterpret_cast<const "
      "{picked_type}*>(p0)[{picked}])));\n}}\n}}\n",
      fmt::arg("type", type_name(table.layout.dtype)), fmt::arg("items", entries(threads)),
      fmt::arg("names", unravel("item", own, threads)), fmt::arg("axis", axis),
      fmt::arg("share", share), fmt::arg("rows", rows.size()),
      fmt::arg("needs_start", has_base ? "p2 != p3" : "true"), fmt::arg("entry", entry),
      fmt::arg("start", has_base ? fmt::format("decoded(reinterpret_cast<const {}*>(p3)[{}])",
                                               type_name(call.operands[2].dtype), entry)
                                 : "0"),
      fmt::arg("loops", loops), fmt::arg("index", offset_of(call.operands[1], at)),
      fmt::arg("begin", rows.begin), fmt::arg("picked_type", type_name(picked.dtype)),
      fmt::arg("picked", offset_of(picked, at)));
  Action action{Routine{code, ceil_div(entries(threads), block_threads)},
                {{0}, {1}, table.address}};
  if (has_base) action.addresses.push_back({2});
  return action;
}

}  // namespace

Recipe lower_gather(const Call& call, const Settings& settings) {
  const auto& op = op_of<Gather>(call);
  Recipe recipe;
  if (!op.adjoint) {
    pick(call, op.axis, settings, recipe);
    return recipe;
  }
  const View result = View::of(call, count_of(call.operands));
  View totals = result;
  totals.layout.dtype = widened(result.layout.dtype);
  const bool narrows = is_narrow(result.layout.dtype);
  if (narrows) totals = {recipe.reserve(totals.layout.bytes()), totals.layout};
  recipe.actions.push_back(add_back(call, op.axis, totals, settings));
  if (narrows) copy(totals, result, settings, recipe);
  return recipe;
}

}  // namespace tilewise::gpu
