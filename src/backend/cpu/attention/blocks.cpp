#include "backend/cpu/attention/blocks.hpp"

#include "backend/cpu/parallel.hpp"
#include "backend/cpu/pitch.hpp"
#include "backend/cpu/simd/random.hpp"

namespace tilewise::cpu {

AttentionBlocks::AttentionBlocks(const Call& call, int threads, int outermost)
    : owner_(call.op),
      op_(op_of<Attention>(call)),
      threads_(threads_for(static_cast<Index>(textbook_work(call)) / 8, threads)),
      operands_(count_of(call.operands)),
      queries_(call.loops.back().size()),
      keys_(call.types.operand(Attention::keys).end()[-2]),
      depth_(call.types.operand(Attention::keys).back()),
      width_(call.types.operand(Attention::values).back()),
      first_query_(call.loops.back().begin) {
  const auto stride_of = [&](int tensor, int axis) {
    const Layout& layout = call.layout(tensor);
    return layout.rank() == 0 || layout.box[axis].size() == 1 ? 0 : layout.strides[axis];
  };
  Shape scores = call.types.operand(Attention::queries);
  scores.back() = keys_;
  const Strides numbering = row_major_strides(scores);
  const int rows = count_of(call.loops) - 1;
  for (int axis = 0; axis <= rows; ++axis)
    first_number_ += call.loops[axis].begin * numbering[axis];
  for (int tensor = 0; tensor < call.tensors(); ++tensor)
    pitches_.push_back(stride_of(tensor, rows));
  Axes axes = axis_range(0, rows);
  std::ranges::stable_partition(axes, [&](int axis) { return stride_of(outermost, axis) != 0; });
  for (const int axis : axes) {
    Loop& loop = batch_.emplace_back(call.loops[axis].size());
    for (int tensor = 0; tensor < call.tensors(); ++tensor)
      loop.strides.push_back(stride_of(tensor, axis));
    loop.strides.push_back(numbering[axis]);
    items_ *= loop.extent;
  }
}

void AttentionBlocks::block_keys(Index limit) {
  block_keys_ = round_up(ceil_div(keys_, ceil_div(keys_, limit)), products_.width());
  key_blocks_ = ceil_div(keys_, block_keys_);
  score_pitch_ = odd_pitch(block_keys_);
  scores_offset_ = reserve(most_block_rows * score_pitch_);
  if (op_.settings.dropout) numbers_offset_ = reserve(most_block_rows * score_pitch_);
}

Rows AttentionBlocks::matrix(const Item& item, int tensor) const {
  std::byte* data =
      tensor < operands_ ? item.at.operands[tensor] : item.at.results[tensor - operands_];
  return {reinterpret_cast<float*>(data) + offset_at(batch_, tensor, item.number),
          pitches_[tensor]};
}

Rows AttentionBlocks::copy_rows(const Item& item, int tensor, Interval rows, Index columns,
                                Index offset) const {
  const Rows source = matrix(item, tensor);
  const Rows copy = {item.scratch + offset, padded(columns)};
  if (copy.pitch > columns) std::fill_n(copy.first, rows.size() * copy.pitch, 0.0F);
  copies_.copy_rows(source[rows.begin], source.pitch, copy.first, copy.pitch, rows.size(), columns);
  return copy;
}

const float* AttentionBlocks::pack_transpose(const Item& item, int tensor, Interval keys,
                                             Index columns, Index offset) const {
  const Rows source = matrix(item, tensor);
  panels_.pack(source[keys.begin], {source.pitch, 1}, keys.size(), columns, panels_.width,
               item.scratch + offset, panel_pitch(panels_.width, columns));
  return item.scratch + offset;
}

ScoreBlock AttentionBlocks::visible_block(const Item& item, Interval queries, Interval keys) const {
  if (op_.settings.is_causal) keys.end = std::min(keys.end, first_query_ + queries.end);
  ScoreBlock block = {{item.scratch + scores_offset_, score_pitch_}, queries.size(), keys.size()};
  for (int i = count_of(op_.settings.modifiers) - 1; i >= 0 && block.columns > 0; --i) {
    const ScoreModifier& modifier = op_.settings.modifiers[i];
    const Rows tensor = matrix(item, Attention::first_modifier + i).from(queries.begin, keys.begin);
    if (scores_.hides_all(block, modifier, tensor)) block.columns = 0;
    // This one may replace what those before it hide.
    if (modifier.kind != ScoreModifier::Kind::add && modifier.fill != -HUGE_VAL) break;
  }
  return block;
}

void AttentionBlocks::multiply(const ScoreBlock& block, Rows rows, Index depth,
                               const float* panels) const {
  multiply_by_panels({block.rows,
                      padded(block.columns),
                      depth,
                      {rows.pitch, 1},
                      {panels_.width, panel_pitch(panels_.width, depth)},
                      {block.entries.pitch, 1}},
                     rows.first, panels, block.entries.first);
}

void AttentionBlocks::modify(const Item& item, const ScoreBlock& block, Index query,
                             Index key) const {
  for (int i = Attention::first_modifier; const ScoreModifier& modifier : op_.settings.modifiers)
    scores_.modify(block, modifier, matrix(item, i++).from(query, key));
  scores_.hide(block, op_.settings.is_causal ? first_query_ + query - key + 1 : block.columns);
}

Rows AttentionBlocks::draw(const Item& item, const ScoreBlock& block, Index query,
                           Index key) const {
  const Rows numbers = {item.scratch + numbers_offset_, score_pitch_};
  const auto step = static_cast<Index>(*item.at.operand<double>(op_.step()));
  const RandomStream stream = op_.settings.dropout.value_or(AttentionDropout()).stream;
  Index first =
      first_number_ + offset_at(batch_, count_of(pitches_), item.number) + query * keys_ + key;
  for (Index row = 0; row < block.rows; ++row, first += keys_)
    fill_uniform(stream, step, {first, first + block.columns}, numbers[row]);
  return numbers;
}

}  // namespace tilewise::cpu
