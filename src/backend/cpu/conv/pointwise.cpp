#include "backend/cpu/conv/algorithms.hpp"
#include "backend/cpu/kernels.hpp"
#include "backend/nest.hpp"
#include "ops/contract.hpp"
#include "ops/conv.hpp"

namespace tilewise::cpu {

std::optional<Call> as_matrix_product(const Call& call) {
  const auto& conv = op_of<Conv>(call);
  const auto [x, w, y] = conv.by_role(call.operands[0], call.operands[1], call.results[0]);
  if (conv.groups > 1 || std::ranges::count(conv.windows, Window{}) < std::ssize(conv.windows))
    return std::nullopt;
  Shape positions = y.shape();
  positions[1] = 1;
  const Nest nest = make_nest(positions, row_major_order(y.rank()), {x, y});
  if (nest.size() > 2 || nest[0].extent > 1) return std::nullopt;

  // The labels count positions, channels and filters.
  const Shape loops = {nest[1].extent, x.box[1].size(), y.box[1].size()};
  std::vector<Axes> labels = {{0, 1}, {2, 1}, {0, 2}};
  const Strides pitches = {nest[1].strides[0], loops[1], nest[1].strides[1]};
  Axes roles = {Conv::x, Conv::w, Conv::y};
  std::ranges::stable_partition(roles, [&](int role) { return role != conv.computes; });
  std::vector<Layout> matrices;
  std::vector<Type> types;
  for (const int role : roles) {
    const Shape shape = select(loops, labels[role]);
    const DType dtype = call.layout(count_of(matrices)).dtype;
    matrices.push_back({dtype, whole_box(shape), {pitches[role], 1}});
    types.push_back({widened(dtype), shape});
  }
  labels = select(labels, roles);
  return Call{
      std::make_shared<Contract>(Contract::Labels{labels[0], labels[1], labels[2]}, std::nullopt),
      {{types[0], types[1]}, {types[2]}},
      {matrices[0], matrices[1]},
      {matrices[2]},
      whole_box(loops)};
}

}  // namespace tilewise::cpu
