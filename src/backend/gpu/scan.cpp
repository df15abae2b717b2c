#include "ops/scan.hpp"

#include <cmath>

#include <fmt/format.h>

#include "backend/gpu/lowering.hpp"
#include "backend/gpu/text.hpp"

namespace tilewise::gpu {
namespace {

/// Declares `name`, a pointer to the entry at which the scan of the line `at` starts. Returns the
/// step from one entry to the next.
Index declare_line(const PrefixScan& op, const Layout& layout, const Names& at,
                   std::string_view name, int address, std::string& code) {
  const Index stride = layout.strides[op.axis];
  code +=
      fmt::format("auto* const {} = reinterpret_cast<{}*>(p{}) + {}", name, type_name(layout.dtype),
                  address, op.reverses ? (layout.box[op.axis].size() - 1) * stride : 0);
  for (int axis = 0; axis < layout.rank(); ++axis)
    code += fmt::format(" + {} * {}", at[axis], layout.strides[axis]);
  code += ";\n";
  return op.reverses ? -stride : stride;
}

}  // namespace

/// A thread scans one run of a line. If there are too few lines to keep the GPU busy, each has
/// several runs, and a first launch finds their totals.
Recipe lower_scan(const Call& call, const Settings& settings) {
  const auto& op = op_of<PrefixScan>(call);
  const Layout& result = call.results[0];
  Shape others = result.shape();
  const Index length = std::exchange(others[op.axis], 1);
  const Index lines = entries(others);
  const Index run = ceil_div(length, std::min(ceil_div(settings.busy_threads, lines),
                                              static_cast<Index>(std::sqrt(length))));
  const Index runs = ceil_div(length, run);

  Names at;
  while (count_of(at) < result.rank()) at.push_back(fmt::format("k{}", at.size()));
  const bool is_integer = result.dtype == DType::i64;
  std::string code = fmt::format(
      "using I = long long;\nusing V = {0};\nusing Number = {1};\nconstexpr auto kind = "
      "ScanKind({2});\n"
      "const I item = I(block) * block_threads + threadIdx.x;\nif (item < {3} * {4}) {{\n"
      "const I line = item % {3};\nconst I nth = item / {3};\nconst I first = nth * {5};\n"
      "const I end = first + {5} < {6} ? first + {5} : {6};\n"
      "V* const totals = reinterpret_cast<V*>(p2) + line;\nV total(0);\n{7}",
      is_integer ? "Integer" : "double", is_integer ? "Index" : "double", static_cast<int>(op.kind),
      lines, fmt::format("{}LL", runs), run, length,
      unravel("line", select(at, result.order()), select(others, result.order())));
  const Index read = declare_line(op, call.operands[0], at, "source", 0, code);
  const Index write = declare_line(op, result, at, "target", 1, code);

  Recipe recipe;
  const Address totals = recipe.reserve(runs > 1 ? runs * lines * Index{sizeof(double)} : 0);
  const auto launch = [&](const std::string& body) {
    recipe.actions.push_back(
        {Routine{code + body + "}\n", ceil_div(lines * runs, block_threads)}, {{0}, {1}, totals}});
  };
  if (runs > 1) {
    launch(
        fmt::format("totals[nth * {}] = scan_run<kind, Number>(source, {}, "
                    "static_cast<Number*>(nullptr), 0, first, end, false, total);\n",
                    lines, read));
  }
  launch(
      fmt::format("for (I i = 0; i < nth; ++i) total = i == 0 ? totals[0] : scan_step(kind, total, "
                  "totals[i * {}]);\n"
                  "scan_run<kind, Number>(source, {}, target, {}, first, end, nth > 0, total);\n",
                  lines, read, write));
  return recipe;
}

}  // namespace tilewise::gpu
