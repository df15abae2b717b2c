#pragma once

#include "backend/backend.hpp"
#include "backend/cpu/simd/blocks.hpp"
#include "backend/cpu/simd/panels.hpp"
#include "backend/cpu/simd/score_rows.hpp"
#include "backend/nest.hpp"

namespace tilewise::cpu {

/// The base of both passes of attention. They go through the scores of each batch item in blocks
/// of a few queries by a few hundred keys, which stay in cache.
class AttentionBlocks : public Kernel {
 public:
  Index workspace_bytes() const override { return threads_ * own_floats_ * Index{sizeof(float)}; }

 protected:
  /// One batch item, on one thread.
  struct Item {
    const Addresses& at;
    Index number;
    float* scratch;
  };

  /// Items are numbered with the batch axes of the tensor `outermost` first.
  AttentionBlocks(const Call& call, int threads, int outermost);

  /// Splits the keys into the fewest blocks of at most `limit`, and reserves room for scores.
  void block_keys(Index limit);
  /// Returns the offset of new room in each thread's scratch memory.
  Index reserve(Index floats) {
    return std::exchange(own_floats_, own_floats_ + round_up(floats, 16) + 16);
  }
  Item item(const Addresses& at, Index number, int thread) const {
    return {at, number, reinterpret_cast<float*>(at.workspace) + thread * own_floats_};
  }

  Index padded(Index floats) const { return round_up(floats, products_.lanes); }
  Interval keys_of(Index block) const {
    return {block * block_keys_, std::min((block + 1) * block_keys_, keys_)};
  }
  /// The first of this rank's queries that may see a key.
  Index first_query_for(Index key) const {
    return op_.settings.is_causal ? std::clamp<Index>(key - first_query_, 0, queries_) : 0;
  }

  /// The item's matrix of an operand or a result.
  Rows matrix(const Item& item, int tensor) const;
  /// Copies some rows to rows of whole vectors, at an offset in the scratch memory.
  Rows copy_rows(const Item& item, int tensor, Interval rows, Index columns, Index offset) const;
  /// Packs the transpose of some keys' rows into panels.
  const float* pack_transpose(const Item& item, int tensor, Interval keys, Index columns,
                              Index offset) const;

  /// The block of these queries with those of the keys that any of them may see. It has no columns
  /// if the masks hide all.
  ScoreBlock visible_block(const Item& item, Interval queries, Interval keys) const;
  /// Sets a block to the product of some rows with packed keys or values.
  void multiply(const ScoreBlock& block, Rows rows, Index depth, const float* panels) const;
  /// Applies the modifiers and the causal mask to the block at a query and a key.
  void modify(const Item& item, const ScoreBlock& block, Index query, Index key) const;
  /// The dropout's uniform numbers for the same.
  Rows draw(const Item& item, const ScoreBlock& block, Index query, Index key) const;

  std::shared_ptr<const Op> owner_;
  const Attention& op_;
  ProductRoutines products_ = product_routines();
  ScoreRoutines scores_ = score_routines();
  BlockRoutines<float> copies_ = block_routines<float>();
  int threads_;
  int operands_;
  /// With a stride for each tensor, and then one for the index of the random numbers.
  Nest batch_;
  Index items_ = 1;
  Index queries_;
  Index keys_;
  /// The columns of the queries and of the values.
  Index depth_;
  Index width_;
  Index block_keys_ = 0;
  Index key_blocks_ = 0;
  Index score_pitch_ = 0;
  Index own_floats_ = 0;

 private:
  PanelRoutines panels_ = panel_routines();
  /// For each tensor.
  Strides pitches_;
  /// The global coordinate of this rank's first query, and the index of its first random number.
  Index first_query_;
  Index first_number_ = 0;
  Index scores_offset_ = 0;
  Index numbers_offset_ = 0;
};

}  // namespace tilewise::cpu
