#pragma once

#include "backend/cpu/simd/blocks.hpp"
#include "backend/nest.hpp"

namespace tilewise::cpu {

/// A copy between two layouts of one shape. Where their innermost axes differ it transposes, in
/// blocks that stay in cache. Source axes of extent 1 broadcast.
template <class From, class To> class StridedCopy {
 public:
  StridedCopy(const Layout& source, const Layout& target, int threads);
  void operator()(const From* source, To* target) const;

 private:
  void copy_block(const From* source, To* target, Index rows, Index columns) const;

  Nest outer_;
  /// The target's innermost loop, and the source's or else the next.
  Loop columns_;
  Loop rows_;
  Index block_rows_;
  Index block_columns_;
  int threads_;
  BlockRoutines<To> routines_ = block_routines<To>();
};

}  // namespace tilewise::cpu
