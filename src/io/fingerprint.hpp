#pragma once

#include <nlohmann/json_fwd.hpp>

#include "io/data.hpp"

namespace tilewise {

/// The sample shapes, and the number of samples of each mode.
nlohmann::json outline_of(const Data& data);

/// A few numbers that tell other training data from this. They come from parts of some samples,
/// before their transforms, and take at most a few seconds for each mode. docs/checkpoints.md has
/// the method.
nlohmann::json fingerprint_of(const Data& data);

/// Rejects data that differs from the one with that fingerprint by more than rounding.
void require_same_data(const nlohmann::json& fingerprint, const Data& data);

/// The middle of a volume, with at most `limit` entries.
Box central_box(const Shape& shape, Index limit);

}  // namespace tilewise
