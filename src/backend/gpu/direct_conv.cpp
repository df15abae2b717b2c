#include <fmt/format.h>

#include "backend/gpu/lowering.hpp"
#include "backend/gpu/text.hpp"
#include "backend/gpu/windows.hpp"
#include "ops/conv.hpp"

namespace tilewise::gpu {

Recipe lower_direct_conv(const Call& call, const Settings& settings) {
  using enum Conv::Role;
  const auto& conv = op_of<Conv>(call);
  const auto views = conv.by_role(View::of(call, 0), View::of(call, 1), View::of(call, 2));
  const Shape filter = views[w].layout.shape();
  const Index groups = conv.groups == 1 ? 1 : call.loops[1].size();
  Sweep sweep(widened(call.results[0].dtype), settings);
  // A loop is a reduction if it does not index the computed tensor.
  const auto loop = [&](Conv::Role lacking, Index extent) {
    return lacking == conv.computes ? sweep.reduce(extent) : sweep.keep(extent);
  };
  const std::string sample = loop(w, call.loops[0].size());
  std::array<std::vector<std::string>, 3> at = {{{sample, ""}, {"", ""}, {sample, ""}}};
  std::array<std::string, 3> conditions;
  for (const LocalAxis& axis : local_axes(conv.windows, views[x], views[y], sweep)) {
    if (conv.computes == x) {
      const auto [size, stride, pad, dilation] = axis.window;
      at[x].push_back(sweep.keep(axis.inputs));
      at[w].push_back(sweep.reduce(size));
      const std::string padded =
          sweep.let(fmt::format("{} + {} - {} * {}", at[x].back(), pad, at[w].back(), dilation));
      at[y].push_back(sweep.let(fmt::format("{} / {}", padded, stride)));
      conditions[y] = both(conditions[y], both(fmt::format("{} % {} == 0", padded, stride),
                                               within(at[y].back(), axis.outputs)));
    } else {
      at[y].push_back(loop(w, axis.outputs));
      at[w].push_back(loop(y, axis.window.size));
      at[x].push_back(sweep.let(axis.input(at[y].back(), at[w].back())));
      conditions[x] = both(conditions[x], axis.is_inside(at[x].back()));
    }
  }
  const std::string group = sweep.keep(groups);
  at[w][0] = at[y][1] =
      fmt::format("{} * {} + {}", group, filter[0] / groups, loop(x, filter[0] / groups));
  at[w][1] = loop(y, filter[1]);
  at[x][1] = fmt::format("{} * {} + {}", group, filter[1], at[w][1]);
  std::string product;
  for (const Conv::Role role : {x, w, y}) {
    if (role == conv.computes) continue;
    product += (product.empty() ? "" : " * ") +
               sweep.read(entry_of(views[role], at[role]), conditions[role]);
  }
  sweep.write(entry_of(views[conv.computes], at[conv.computes]), product, Sweep::Fold::sum);
  Recipe recipe{.caveat =
                    "cuDNN has no kernel for some convolutions, so they run as plain sums, slowly"};
  sweep.append_to(recipe);
  return recipe;
}

}  // namespace tilewise::gpu
