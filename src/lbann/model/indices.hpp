#pragma once

#include "lbann/model/model.hpp"

namespace tilewise {

/// Entries of a data field that a layer reads as whole numbers below `limit`.
struct IndexUse {
  std::string field;
  /// Ascending ranges of a sample, in row-major order.
  std::vector<Interval> entries;
  Index limit = 0;
  std::string layer;
  /// Otherwise they are an embedding's tokens.
  bool is_label = false;
  bool may_be_ignored = true;
};

/// Of the losses and metrics that take class numbers. Labels that a layer computes are not the
/// data's: they are followed back only through layers that move entries.
std::vector<IndexUse> label_uses(const Model& model);

/// The same for the inputs of embeddings.
std::vector<IndexUse> token_uses(const Model& model);

}  // namespace tilewise
