#include "backend/formats.hpp"

#include <algorithm>

#include "ops/attention.hpp"
#include "ops/fused.hpp"

namespace tilewise {
namespace {

Formats all_in(const AxisOrder& order, const NodeTypes& types) {
  return {std::vector(types.operands.size(), order), std::vector(types.results.size(), order)};
}

}  // namespace

Formats follow_operands(const FormatQuery& query) {
  const NodeTypes& types = query.types;
  const auto* fused = dynamic_cast<const Fused*>(&query.op);
  const Shape& whole = fused != nullptr ? fused->shape : types.result();
  const auto spared = [&](const AxisOrder& order) {
    Index total = 0;
    for (int i = 0; i < count_of(query.operands); ++i) {
      const Shape& shape = types.operand(i);
      if (!shape.empty() && significant(order, shape) == significant(query.operands[i], shape)) {
        total += entries(shape);
      }
    }
    return total;
  };
  std::vector<AxisOrder> candidates;
  for (int i = 0; i < count_of(query.operands); ++i) {
    // The counters of random numbers are scalars.
    if (types.operand(i).size() != whole.size()) continue;
    const bool broadcasts = significant(query.operands[i], types.operand(i)).size() <
                            significant(query.operands[i], whole).size();
    if (!broadcasts) candidates.push_back(query.operands[i]);
  }
  if (!query.liked.empty()) candidates.push_back(query.liked);
  candidates.push_back(row_major_order(count_of(whole)));
  Formats formats = all_in(std::ranges::max(candidates, {}, spared), types);
  for (int i = 0; i < count_of(types.operands); ++i) {
    if (types.operand(i).empty()) formats.operands[i].clear();
  }
  for (int i = 0; i < count_of(types.results); ++i) {
    if (types.result(i) != whole) formats.dense.push_back(count_of(types.operands) + i);
  }
  return formats;
}

Formats dense_row_major(const FormatQuery& query) {
  return {query.operands,
          {row_major_order(count_of(query.types.result()))},
          {count_of(query.operands)}};
}

Formats all_dense_row_major(const FormatQuery& query) {
  Formats formats = dense_row_major(query);
  for (int i = 0; i < count_of(query.operands); ++i)
    formats.operands[i] = row_major_order(count_of(query.types.operand(i)));
  formats.dense = axis_range(0, count_of(query.operands) + 1);
  return formats;
}

Formats attention_formats(const FormatQuery& query) {
  const auto& op = dynamic_cast<const Attention&>(query.op);
  const auto with_rows = [](AxisOrder order) {
    std::ranges::stable_partition(order, [&](int axis) { return axis + 1 < count_of(order); });
    return order;
  };
  Formats formats;
  std::ranges::transform(query.operands, std::back_inserter(formats.operands), with_rows);
  // Each gradient has its operand's order, and the output that of the queries.
  formats.results = formats.operands;
  formats.results.resize(query.types.results.size());
  if (!op.is_backward && !query.liked.empty()) formats.results[0] = with_rows(query.liked);
  if (!op.is_backward || op.differentiated)
    formats.results.back() = row_major_order(count_of(query.types.result()));
  return formats;
}

Formats channels_last(const FormatQuery& query) {
  return all_in(channels_last_order(count_of(query.types.result())), query.types);
}

}  // namespace tilewise
