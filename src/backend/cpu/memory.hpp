#pragma once

#include "backend/backend.hpp"

namespace tilewise::cpu {

/// Allocations of at least this size use huge pages, where the system has them.
inline constexpr Index huge_page = Index{2} << 20;

Memory allocate_on_host(Index bytes);

}  // namespace tilewise::cpu
