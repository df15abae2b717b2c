#pragma once

#include <optional>
#include "lbann/model/model.hpp"

namespace tilewise {

/// The model's experiment after a random change that keeps every shape, and what that change is.
struct Mutant {
  proto::LbannPB root;
  std::string description;
};

/// None if the strategy changes nothing, or the model has no layer for it.
std::optional<Mutant> mutate(const Model& model, const proto::MutationStrategy& strategy,
                             RandomStream stream);

}  // namespace tilewise
