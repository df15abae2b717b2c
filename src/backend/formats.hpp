#pragma once

#include "backend/backend.hpp"

namespace tilewise {

// Choices of format that serve every back end.

/// The order that spares the most entries a copy. Operands that broadcast have no say.
Formats follow_operands(const FormatQuery& query);
/// For the result. The operands stay as they are.
Formats dense_row_major(const FormatQuery& query);
/// For all tensors.
Formats all_dense_row_major(const FormatQuery& query);
Formats channels_last(const FormatQuery& query);

}  // namespace tilewise
