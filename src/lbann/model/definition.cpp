#include "lbann/model/definition.hpp"

#include "lbann/model/devices.hpp"

namespace tilewise {

ModelDefinition::ModelDefinition(const Experiment& source,
                                 std::map<std::string, Shape> field_shapes,
                                 const Placement& placement, std::optional<Target> output,
                                 Notices& notices)
    : experiment(&source),
      algorithm(output ? Algorithm() : algorithm_of(source, notices)),
      alternation(source),
      fields(std::move(field_shapes)),
      target(std::move(output)),
      wiring(source),
      grids(assign_grids(wiring)),
      devices(assign_devices(source, wiring, placement, notices)) {
  if (target) wiring.order = wiring.leading_to({wiring.find(target->layer)});
}

RandomStream trainer_stream(const Experiment& experiment) {
  const RandomStream common = trainer_stream(experiment.root.trainer());
  if (experiment.trainer == 0 || experiment.root.trainer().random_init_trainers_identically())
    return common;
  return common.named(fmt::format("trainer{}", experiment.trainer));
}

RandomStream trainer_stream(const proto::Trainer& trainer) {
  return {static_cast<std::uint64_t>(or_default<Index>(trainer.random_seed(), 42))};
}

}  // namespace tilewise
