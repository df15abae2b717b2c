#include "ops/recurrence.hpp"

#include "ops/composite.hpp"
#include "ops/concat.hpp"
#include "ops/contract.hpp"
#include "ops/map.hpp"
#include "ops/reshape.hpp"
#include "ops/slice.hpp"

namespace tilewise {
namespace {

/// The activations of one time step that the backward pass reads.
struct Gates {
  Value before;
  Value reset;
  Value update;
  Value recalled;
  Value fresh;
};

Value at_time(Value sequence, Index time) { return slice(sequence, 1, {time, time + 1}); }

/// The labels are sample, time, state and gate.
constexpr PerMeshAxis named_loops = {0, Split::uncut, 3, Split::uncut, Split::uncut, Split::uncut};

}  // namespace

Recurrence gated_recurrence(Value driven, Value start, Value matrix, Value bias) {
  const Index size = start.extent(2);
  const auto gate = [size](Value all, Index number) {
    return slice(all, 2, {number * size, (number + 1) * size});
  };
  const Value offsets = reshape(bias, {1, 1, 3 * size});
  std::vector<Gates> history;
  Values states = {start};
  for (Index time = 0; time < driven.extent(1); ++time) {
    const Value before = states.back();
    const Value input = at_time(driven, time);
    const Value products = contract(before, {0, 1, 2}, matrix, {3, 2}, {0, 1, 3}, named_loops);
    const auto recalled = [&](Index number) {
      return gate(products, number) + gate(offsets, number);
    };
    Gates& now = history.emplace_back(before);
    now.reset = map("Sigmoid", {gate(input, 0) + recalled(0)});
    now.update = map("Sigmoid", {gate(input, 1) + recalled(1)});
    now.recalled = recalled(2);
    now.fresh = map("Tanh", {multiply_add(now.reset, now.recalled, gate(input, 2))});
    states.push_back(multiply_add(now.update, before - now.fresh, now.fresh));
  }
  const Value earlier = concat({states.begin(), states.end() - 1}, 1);
  const Value products = broadcast(offsets, driven.shape());

  // The matrix's gradient is one product over all time steps, so it needs only one all-reduce.
  const auto rule = [=](Value dy) {
    Values d_driven(history.size());
    Values d_products(history.size());
    Value carried;
    for (Index time = std::ssize(history) - 1; time >= 0; --time) {
      const auto& [before, reset, update, recalled, fresh] = history[time];
      const Value d_state = carried ? at_time(dy, time) + carried : at_time(dy, time);
      const Value d_fresh = d_state * (1 - update) * (1 - square(fresh));
      const Value d_update = d_state * (before - fresh) * update * (1 - update);
      const Value d_reset = d_fresh * recalled * reset * (1 - reset);
      d_driven[time] = concat({d_reset, d_update, d_fresh}, 2);
      d_products[time] = concat({d_reset, d_update, d_fresh * reset}, 2);
      carried = multiply_add(
          d_state, update,
          contract(d_products[time], {0, 1, 3}, matrix, {3, 2}, {0, 1, 2}, named_loops));
    }
    const Value all = concat(d_products, 1);
    return Values{concat(d_driven, 1), carried,
                  contract(earlier, {0, 1, 2}, all, {0, 1, 3}, {3, 2}, named_loops), all};
  };
  return {with_gradient(concat({states.begin() + 1, states.end()}, 1),
                        {driven, start, matrix, products}, rule),
          earlier, products};
}

}  // namespace tilewise
