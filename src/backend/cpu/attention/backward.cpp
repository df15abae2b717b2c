#include <numeric>

#include "backend/cpu/attention/blocks.hpp"
#include "backend/cpu/kernels.hpp"
#include "backend/cpu/parallel.hpp"

namespace tilewise::cpu {
namespace {

constexpr Interval block_key_limits = {32, 384};

/// Each task takes one block of an item's keys through all queries, and recomputes its
/// probabilities. Each thread has a fixed run of tasks, so sums always have the same order.
class AttentionBackward final : public AttentionBlocks {
 public:
  AttentionBackward(const Call& call, int threads)
      : AttentionBlocks(call, threads, call.tensors() - 1) {
    const Index wanted = ceil_div(threads_ > 1 ? 8 * threads_ : 1, items_);
    block_keys(std::clamp(keys_ / wanted, block_key_limits.begin, block_key_limits.end));
    threads_ = static_cast<int>(std::min<Index>(threads_, items_ * key_blocks_));
    const auto reserve_for = [&](Index columns) {
      return Side{
          columns,
          reserve(block_keys_ / products_.width() * panel_pitch(products_.width(), columns)),
          reserve(most_block_rows * padded(columns)), reserve(columns * score_pitch_)};
    };
    of_keys_ = reserve_for(depth_);
    of_values_ = reserve_for(width_);
    key_rows_offset_ = reserve(block_keys_ * padded(depth_));
    gradient_offset_ = reserve(most_block_rows * score_pitch_);
    share_tasks();
    add_sum(operands_, queries_, depth_, key_blocks_);
    if (op_.differentiated) {
      const int tensor = call.tensors() - 1;
      const Index rows = call.results.back().box.end()[-2].size();
      const Index matrices = volume(call.results.back().box) / (rows * keys_);
      add_sum(tensor, rows, keys_, items_ / matrices * key_blocks_);
    }
  }

  double busy_threads() const override { return busy_with(items_ * key_blocks_, threads_); }

  void run(const Addresses& at) override {
    on_threads(threads_, [&](int thread) {
      for (Index task = starts_[thread]; task < starts_[thread + 1]; ++task) {
        const Item own = item(at, task / key_blocks_, thread);
        differentiate(own, keys_of(task % key_blocks_), totals_for(sums_[0], own, task, thread),
                      sums_.size() > 1 ? totals_for(sums_[1], own, task, thread) : Rows{});
      }
    });
    for (const SharedSum& sum : sums_) collect(sum, at);
  }

 private:
  /// Offsets in a thread's scratch memory: for the keys and the queries, or for the values and the
  /// output's gradient.
  struct Side {
    Index columns;
    Index panels;
    Index rows;
    /// The transpose of the block's gradient.
    Index totals;
  };

  /// A result, each of whose matrices is a sum over a run of tasks. A thread that starts within a
  /// run adds up its terms of that one in its scratch memory.
  struct SharedSum {
    int tensor;
    Index rows;
    Index columns;
    Index run;
    Index offset;
  };

  void share_tasks() {
    std::vector<Index> costs = {0};
    for (Index block = 0; block < key_blocks_; ++block) {
      const Interval keys = keys_of(block);
      costs.push_back(costs.back() + keys.size() * (queries_ - first_query_for(keys.begin) + 8));
    }
    for (int thread = 0; thread < threads_; ++thread) {
      const Index before = even_piece(items_ * costs.back(), threads_, thread).begin;
      starts_.push_back(before / costs.back() * key_blocks_ +
                        (std::ranges::lower_bound(costs, before % costs.back()) - costs.begin()));
    }
    starts_.push_back(items_ * key_blocks_);
  }

  void add_sum(int tensor, Index rows, Index columns, Index run) {
    const bool is_shared =
        std::ranges::any_of(starts_, [&](Index task) { return task % run != 0; });
    sums_.push_back({tensor, rows, columns, run, reserve(is_shared ? rows * columns : 0)});
  }

  static Rows own_totals(const SharedSum& sum, const Item& item) {
    return {item.scratch + sum.offset, sum.rows > 1 ? sum.columns : 0};
  }

  /// Where a task adds its terms. The first to use a matrix clears it.
  Rows totals_for(const SharedSum& sum, const Item& item, Index task, int thread) const {
    const bool has_start = task / sum.run * sum.run >= starts_[thread];
    const Rows totals = has_start ? matrix(item, sum.tensor) : own_totals(sum, item);
    if (task % sum.run == 0 || task == starts_[thread]) {
      for (Index row = 0; row < sum.rows; ++row) std::fill_n(totals[row], sum.columns, 0.0F);
    }
    return totals;
  }

  void collect(const SharedSum& sum, const Addresses& at) const {
    const int workers = threads_for(sum.rows * sum.columns * (threads_ - 1), threads_);
    on_threads(workers, [&](int worker) {
      const Interval rows = even_piece(sum.rows, workers, worker);
      for (int thread = 1; thread < threads_; ++thread) {
        const Index task = starts_[thread];
        if (task % sum.run == 0 || task == starts_[thread + 1]) continue;
        const Item own = item(at, task / key_blocks_, thread);
        scores_.accumulate({own_totals(sum, own).from(rows.begin), rows.size(), sum.columns},
                           matrix(own, sum.tensor).from(rows.begin));
      }
    });
  }

  void differentiate(const Item& item, Interval keys, Rows query_totals, Rows bias_totals) const {
    const float* key_panels = pack_transpose(item, Attention::keys, keys, depth_, of_keys_.panels);
    const float* value_panels =
        pack_transpose(item, Attention::values, keys, width_, of_values_.panels);
    const Rows key_rows = copy_rows(item, Attention::keys, keys, depth_, key_rows_offset_);
    for (const Side& side : {of_keys_, of_values_})
      std::fill_n(item.scratch + side.totals, side.columns * score_pitch_, 0.0F);

    for (Index query = first_query_for(keys.begin); query < queries_; query += most_block_rows) {
      const Interval queries = {query, std::min(query + most_block_rows, queries_)};
      const ScoreBlock block = visible_block(item, queries, keys);
      if (block.columns == 0) continue;
      const ScoreBlock gradient = {
          {item.scratch + gradient_offset_, score_pitch_}, block.rows, block.columns};
      const Rows query_rows = copy_rows(item, Attention::queries, queries, depth_, of_keys_.rows);
      const Rows dy = copy_rows(item, op_.output_gradient(), queries, width_, of_values_.rows);
      multiply(block, query_rows, depth_, key_panels);
      modify(item, block, query, keys.begin);
      scores_.normalize(block, matrix(item, op_.statistics()).from(query));
      multiply(gradient, dy, width_, value_panels);
      const auto& dropout = op_.settings.dropout;
      const Rows numbers = dropout ? draw(item, block, query, keys.begin) : Rows{};
      if (dropout) scores_.drop(gradient, *dropout, numbers);
      scores_.differentiate(gradient, block.entries,
                            matrix(item, op_.output_products()).from(query));
      if (dropout) scores_.drop(block, *dropout, numbers);
      pass_modifiers(item, gradient, query, keys.begin, bias_totals);
      add_transposed_product(item, of_values_, dy, block);
      add_transposed_product(item, of_keys_, query_rows, gradient);
      products_.multiply({.rows = block.rows,
                          .columns = depth_,
                          .depth = block.columns,
                          .a = {score_pitch_, 1},
                          .b_row = key_rows.pitch,
                          .c_row = query_totals.pitch,
                          .accumulate = true},
                         gradient.entries.first, key_rows.first, query_totals[query]);
    }

    for (int tensor = operands_ + Attention::keys; const Side& side : {of_keys_, of_values_}) {
      const Rows result = matrix(item, tensor++).from(keys.begin);
      copies_.transpose(item.scratch + side.totals, score_pitch_, result.first, result.pitch,
                        side.columns, keys.size());
    }
  }

  /// Takes the scores' gradient back through the modifiers.
  void pass_modifiers(const Item& item, const ScoreBlock& gradient, Index query, Index key,
                      Rows bias_totals) const {
    for (int i = count_of(op_.settings.modifiers) - 1; i >= 0; --i) {
      const ScoreModifier::Kind kind = op_.settings.modifiers[i].kind;
      if (i == op_.differentiated) scores_.accumulate(gradient, bias_totals.from(query, key));
      if (kind != ScoreModifier::Kind::add)
        scores_.modify(gradient, {kind, 0},
                       matrix(item, Attention::first_modifier + i).from(query, key));
    }
  }

  void add_transposed_product(const Item& item, const Side& side, Rows rows,
                              const ScoreBlock& block) const {
    products_.multiply({.rows = side.columns,
                        .columns = padded(block.columns),
                        .depth = block.rows,
                        .a = {1, rows.pitch},
                        .b_row = score_pitch_,
                        .c_row = score_pitch_,
                        .accumulate = true,
                        .lead = 0},
                       rows.first, block.entries.first, item.scratch + side.totals);
  }

  Side of_keys_;
  Side of_values_;
  Index key_rows_offset_;
  Index gradient_offset_;
  /// Each thread's first task, and then the number of tasks.
  std::vector<Index> starts_;
  /// The gradients of the queries and of a bias.
  std::vector<SharedSum> sums_;
};

}  // namespace

std::unique_ptr<Kernel> make_attention_gradient(const Call& call, int threads) {
  return std::make_unique<AttentionBackward>(call, threads);
}

}  // namespace tilewise::cpu
