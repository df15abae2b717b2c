#pragma once

#include "backend/backend.hpp"

namespace tilewise {

// Format choices that all back ends share.

/// The order that minimizes the number of entries copied. Broadcast operands propose no order.
Formats follow_operands(const FormatQuery& query);
/// Applies to the result. The operands keep their orders.
Formats dense_row_major(const FormatQuery& query);
/// Applies to all tensors.
Formats all_dense_row_major(const FormatQuery& query);
Formats channels_last(const FormatQuery& query);

/// Any orders in which the rows of the matrices are contiguous.
Formats attention_formats(const FormatQuery& query);

}  // namespace tilewise
