#pragma once

#include "io/checkpoint.hpp"
#include "proto/experiment.pb.h"

namespace tilewise {

/// The experiment of a checkpoint, as today's release would have written it for the same script.
/// With version 1 of its notes, Python wrote batch norms, sigmoids, losses and readers otherwise.
/// `present` supplies the new forms, and any other difference from it remains.
lbann_data::LbannPB migrated(const Checkpoint& checkpoint, lbann_data::LbannPB stored,
                             const lbann_data::LbannPB& present);

}  // namespace tilewise
