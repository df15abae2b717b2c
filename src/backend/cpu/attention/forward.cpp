#include <limits>

#include "backend/cpu/attention/blocks.hpp"
#include "backend/cpu/kernels.hpp"
#include "backend/cpu/parallel.hpp"

namespace tilewise::cpu {
namespace {

constexpr Index most_block_keys = 384;
/// A task packs each block of keys once for all of its queries.
constexpr Index most_task_queries = 8 * most_block_rows;

/// Each task takes some queries of one item through all keys, with an online softmax.
class AttentionForward final : public AttentionBlocks {
 public:
  AttentionForward(const Call& call, int threads)
      : AttentionBlocks(call, threads, Attention::queries) {
    const Index wanted = ceil_div(threads_ > 1 ? 4 * threads_ : 1, items_);
    const Index pieces = std::max(ceil_div(queries_, most_task_queries), wanted);
    task_queries_ = round_up(ceil_div(queries_, pieces), most_block_rows / 2);
    pieces_ = ceil_div(queries_, task_queries_);
    block_keys(most_block_keys);
    keys_offset_ =
        reserve(block_keys_ / products_.width() * panel_pitch(products_.width(), depth_));
    values_offset_ = reserve(block_keys_ * padded(width_));
    maxima_offset_ = reserve(task_queries_);
    sums_offset_ = reserve(task_queries_);
    totals_offset_ = reserve(task_queries_ * padded(width_));
  }

  double busy_threads() const override { return busy_with(items_ * pieces_, threads_); }

  void run(const Addresses& at) override {
    dynamic_for(threads_, items_ * pieces_, [&](Index task, int thread) {
      // Under a causal mask the last queries take longest, so they go first.
      const Index first = (pieces_ - 1 - task % pieces_) * task_queries_;
      attend(item(at, task / pieces_, thread), {first, std::min(first + task_queries_, queries_)});
    });
  }

 private:
  void attend(const Item& item, Interval queries) const {
    const RunningSoftmax state = {item.scratch + maxima_offset_,
                                  item.scratch + sums_offset_,
                                  {item.scratch + totals_offset_, padded(width_)}};
    // A finite start keeps a first block of minus infinities from giving NaN.
    std::fill_n(state.maxima, queries.size(), std::numeric_limits<float>::lowest());
    std::fill_n(state.sums, queries.size(), 0.0F);
    std::fill_n(state.totals.first, queries.size() * state.totals.pitch, 0.0F);
    for (Index block = 0; block < key_blocks_; ++block)
      add_keys(item, queries, keys_of(block), state);

    const Rows outputs = matrix(item, operands_).from(queries.begin);
    const Rows statistics = matrix(item, operands_ + 1).from(queries.begin);
    for (Index row = 0; row < queries.size(); ++row) {
      const float reciprocal = 1 / state.sums[row];
      statistics[row][0] = state.maxima[row];
      statistics[row][1] = reciprocal;
#pragma omp simd
      for (Index i = 0; i < width_; ++i) outputs[row][i] = state.totals[row][i] * reciprocal;
    }
  }

  void add_keys(const Item& item, Interval queries, Interval keys,
                const RunningSoftmax& state) const {
    const float* panels = nullptr;
    Rows values = {};
    for (Index query = std::max(queries.begin, first_query_for(keys.begin)); query < queries.end;
         query += most_block_rows) {
      const ScoreBlock block =
          visible_block(item, {query, std::min(query + most_block_rows, queries.end)}, keys);
      if (block.columns == 0) continue;
      if (panels == nullptr) {
        panels = pack_transpose(item, Attention::keys, keys, depth_, keys_offset_);
        values = copy_rows(item, Attention::values, keys, width_, values_offset_);
      }
      const RunningSoftmax own = state.from(query - queries.begin);
      multiply(block, matrix(item, Attention::queries).from(query), depth_, panels);
      modify(item, block, query, keys.begin);
      scores_.exponentiate(block, own);
      if (const auto& dropout = op_.settings.dropout)
        scores_.drop(block, *dropout, draw(item, block, query, keys.begin));
      products_.multiply({.rows = block.rows,
                          .columns = values.pitch,
                          .depth = block.columns,
                          .a = {block.entries.pitch, 1},
                          .b_row = values.pitch,
                          .c_row = own.totals.pitch,
                          .accumulate = true},
                         block.entries.first, values.first, own.totals.first);
    }
  }

  Index task_queries_;
  /// The tasks of one item.
  Index pieces_;
  // In a thread's scratch memory.
  Index keys_offset_;
  Index values_offset_;
  Index maxima_offset_;
  Index sums_offset_;
  Index totals_offset_;
};

}  // namespace

std::unique_ptr<Kernel> make_attention(const Call& call, int threads) {
  if (op_of<Attention>(call).is_backward) return make_attention_gradient(call, threads);
  return std::make_unique<AttentionForward>(call, threads);
}

}  // namespace tilewise::cpu
