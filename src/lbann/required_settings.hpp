#pragma once

#include "lbann/model/model.hpp"

namespace tilewise {

/// Rejects settings that are left at zero where that is useless and no default is the usual one.
/// It is for training alone, so that a checkpoint with such a setting still predicts.
void require_settings_for_training(const Model& model);

}  // namespace tilewise
