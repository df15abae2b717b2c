#pragma once

#include "backend/backend.hpp"

namespace tilewise::cpu {

/// Memory of this size or more lies in huge pages, where the system has them.
inline constexpr Index huge_page = Index{2} << 20;

Memory allocate_on_host(Index bytes);

}  // namespace tilewise::cpu
