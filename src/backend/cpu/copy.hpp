#pragma once

#include "backend/cpu/simd/blocks.hpp"
#include "backend/nest.hpp"

namespace tilewise::cpu {

/// A copy between two layouts of one shape. If their innermost axes differ, it is a cache-blocked
/// transpose. Source axes of extent 1 broadcast.
template <class From, class To> class StridedCopy {
 public:
  StridedCopy(const Layout& source, const Layout& target, int threads);
  void operator()(const From* source, To* target) const;
  double busy_threads() const;

 private:
  void copy_block(const From* source, To* target, Index rows, Index columns) const;

  Nest outer_;
  /// `columns_` is the target's innermost loop. `rows_` is the source's, or else the next loop out.
  Loop columns_;
  Loop rows_;
  Index block_rows_;
  Index block_columns_;
  int threads_;
  BlockRoutines<To> routines_ = block_routines<To>();
};

}  // namespace tilewise::cpu
