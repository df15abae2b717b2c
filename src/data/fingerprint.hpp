#pragma once

#include <nlohmann/json_fwd.hpp>

#include "data/data.hpp"

namespace tilewise {

/// The sample shapes, and the number of samples of each mode.
nlohmann::json outline_of(const Data& data);

/// A fingerprint that detects changed training data. It is computed from parts of some samples,
/// before transforms, in at most a few seconds per mode.
/// docs/reference/checkpoints.md has the method.
nlohmann::json fingerprint_of(const Data& data);

/// Throws if `data` differs from the fingerprinted data by more than rounding.
void require_same_data(const nlohmann::json& fingerprint, const Data& data);

/// A centred box of at most `limit` entries.
Box central_box(const Shape& shape, Index limit);

}  // namespace tilewise
