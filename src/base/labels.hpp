#pragma once

namespace tilewise {

/// Positions with this label are ignored, as with PyTorch's `ignore_index`.
inline constexpr double ignored_label = -100;

}  // namespace tilewise
