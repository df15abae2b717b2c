#include "lbann/model/alternation.hpp"

#include "base/text.hpp"

namespace tilewise {

Alternation::Alternation(const Experiment& experiment) {
  for_each_callback(experiment, [&](const proto::Callback& spec) {
    if (!spec.has_alternate_updates()) return;
    const auto& config = spec.alternate_updates();
    const Cycle cycle{{words(config.layers_1()), words(config.layers_2())},
                      {config.iters_1(), config.iters_2()}};
    const auto [least, most] = std::ranges::minmax(cycle.steps);
    if (least < 0 || most < 1 || most > max_entries)
      reject("iters_1 is {} and iters_2 is {}. Use numbers of steps, such as 1 for each.",
             cycle.steps[0], cycle.steps[1]);
    cycles_.push_back(cycle);
  });
}

bool Alternation::has(const std::string& layer) const {
  return std::ranges::any_of(cycles_, [&](const Cycle& cycle) {
    return std::ranges::count(joined(cycle.layers[0], cycle.layers[1]), layer) > 0;
  });
}

Names Alternation::frozen_at(Index step) const {
  Names frozen;
  for (const auto& [layers, steps] : cycles_) {
    const int active = step % (steps[0] + steps[1]) < steps[0] ? 0 : 1;
    std::ranges::copy_if(layers[1 - active], std::back_inserter(frozen),
                         [&own = layers[active]](const std::string& layer) {
                           return std::ranges::count(own, layer) == 0;
                         });
  }
  return frozen;
}

}  // namespace tilewise
