#pragma once

#include "io/formats/stored_array.hpp"

namespace tilewise {

/// Reads an IDX file of bytes with `rank` axes, gzipped or not, as MNIST has them.
StoredArray load_idx(const std::string& path, int rank);

}  // namespace tilewise
