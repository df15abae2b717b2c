#pragma once

namespace tilewise {

/// As in PyTorch, a position with this label counts for nothing.
inline constexpr double ignored_label = -100;

}  // namespace tilewise
