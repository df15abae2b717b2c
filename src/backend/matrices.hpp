#pragma once

#include "backend/backend.hpp"
#include "backend/nest.hpp"
#include "ops/contract.hpp"

namespace tilewise::matrices {

// A contraction is a batch of matrix products. Its labels fall into four groups by the tensor that
// lacks them, and each group's axes must be adjacent in memory, in the same order in every tensor.

inline constexpr int a = 0;
inline constexpr int b = 1;
inline constexpr int c = 2;
// Each group has the number of the tensor that lacks it.
inline constexpr int columns = a;
inline constexpr int rows = b;
inline constexpr int depth = c;
inline constexpr int batch = 3;

/// Each tensor's row group and column group.
inline constexpr std::array<std::array<int, 2>, 3> sides = {
    {{rows, depth}, {depth, columns}, {rows, columns}}};

int group_of(const Contract::Labels& labels, int label);

/// With `loops_outer_axes`, the rows or columns of the largest tensor may lie on both sides of the
/// matrix's other side. The outer ones then become batch axes, and the tensor needs no copy.
Formats contract_formats(const FormatQuery& query, bool loops_outer_axes);

struct Products {
  /// The innermost axes of each group that are adjacent in all tensors, as one loop.
  std::array<Loop, 3> sizes;
  /// All other axes, which are not merged.
  Nest batches;
};

Products as_products(const Call& call);

}  // namespace tilewise::matrices
