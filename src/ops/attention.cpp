#include "ops/attention.hpp"

#include <cmath>
#include <numeric>

#include "ops/map.hpp"
#include "ops/reduce.hpp"

namespace tilewise {
namespace {

/// The cost of one score's exponential, maximum and sum, in matmul FLOPs.
constexpr double work_per_score = 24;

/// `shape` with another matrix.
Shape with_matrix(Shape shape, Index rows, Index columns) {
  shape.end()[-2] = rows;
  shape.back() = columns;
  return shape;
}

Position entry_at(const Position& query, Index row, Index column) {
  return with_matrix(query, row, column);
}

/// One query's row of the scores, in the reference interpreter.
struct ScoreRow {
  ScoreRow(const Attention& op, std::span<const Array> operands, const Position& query) {
    const Array& keys = operands[Attention::keys];
    const Index row = query.end()[-2];
    const Index count = keys.shape.end()[-2];
    for (Index key = 0; key < count; ++key) {
      double score = 0;
      for (Index i = 0; i < keys.shape.back(); ++i)
        score +=
            operands[Attention::queries][entry_at(query, row, i)] * keys[entry_at(query, key, i)];
      int& last = last_fill.emplace_back(-1);
      for (int i = 0; const ScoreModifier& modifier : op.settings.modifiers) {
        const double entry = operands[Attention::first_modifier + i][entry_at(query, row, key)];
        if (modifier.kind == ScoreModifier::Kind::add) score += entry;
        if (modifier.fills(entry)) std::tie(score, last) = std::pair(modifier.fill, i);
        ++i;
      }
      probabilities.push_back(op.settings.is_causal && key > row ? -HUGE_VAL : score);
    }
    greatest = std::ranges::max(probabilities);
    for (double& score : probabilities) score = std::exp(score - greatest);
    reciprocal = 1 / std::reduce(probabilities.begin(), probabilities.end());
    for (double& power : probabilities) power *= reciprocal;
    kept.assign(count, 1);
    if (const auto& dropout = op.settings.dropout) {
      const Shape& shape = operands[Attention::queries].shape;
      const Index first = dot(query, row_major_strides(with_matrix(shape, shape.end()[-2], count)));
      dropout->stream.fill(Variate::uniform, static_cast<Index>(operands[op.step()].values[0]),
                           first, count, kept.data());
      for (double& factor : kept) factor = factor < dropout->kept_below ? dropout->scale : 0;
    }
  }

  std::vector<double> probabilities;
  /// The dropout's factors.
  std::vector<double> kept;
  /// For each key, the last modifier that replaced its score, or -1.
  std::vector<int> last_fill;
  double greatest;
  double reciprocal;
};

void add_gradients(const Attention& op, std::span<const Array> operands, const Position& query,
                   const ScoreRow& scores, std::span<Array> results) {
  const Index row = query.end()[-2];
  for (Index key = 0; key < std::ssize(scores.kept); ++key) {
    const double probability = scores.probabilities[key];
    double slope = -operands[op.output_products()][query];
    for (Index i = 0; i < operands[Attention::values].shape.back(); ++i) {
      const double dy = scores.kept[key] * operands[op.output_gradient()][entry_at(query, row, i)];
      slope += dy * operands[Attention::values][entry_at(query, key, i)];
      results[Attention::values][entry_at(query, key, i)] += probability * dy;
    }
    if (op.differentiated && scores.last_fill[key] < *op.differentiated)
      results.back()[entry_at(query, row, key)] += probability * slope;
    for (Index i = 0; scores.last_fill[key] < 0 && i < operands[Attention::keys].shape.back();
         ++i) {
      const Position of_query = entry_at(query, row, i);
      const Position of_key = entry_at(query, key, i);
      results[Attention::queries][of_query] +=
          probability * slope * operands[Attention::keys][of_key];
      results[Attention::keys][of_key] +=
          probability * slope * operands[Attention::queries][of_query];
    }
  }
}

}  // namespace

std::string Attention::describe() const {
  return fmt::format("attention{}[{} modifier(s){}{}]", is_backward ? "_grad" : "",
                     settings.modifiers.size(), settings.is_causal ? ", causal" : "",
                     settings.dropout ? ", dropout" : "");
}

Signature Attention::signature(const NodeTypes& types) const {
  // The loops are the batch axes and the queries. Each query needs all keys.
  Shape loops = types.operand(queries);
  const Index depth = loops.back();
  loops.pop_back();
  const auto accesses_of = [&](const std::vector<Type>& tensors, bool has_keys) {
    std::vector<Accesses> all;
    for (int i = 0; const Type& type : tensors) {
      Accesses& accesses = all.emplace_back(type.shape.size());
      const int whole_axes = has_keys && (i == keys || i == values) ? 2 : 1;
      for (int axis = 0; axis + whole_axes < count_of(accesses); ++axis) {
        if (type.shape[axis] == loops[axis]) accesses[axis] = Access::along(axis);
      }
      ++i;
    }
    return all;
  };
  const auto rows = static_cast<double>(loops.back());
  const auto columns = static_cast<double>(types.operand(keys).end()[-2]);
  const auto products = static_cast<double>(2 * (depth + types.operand(values).back()));
  return {.loops = loops,
          .operands = accesses_of(types.operands, true),
          .results = accesses_of(types.results, is_backward),
          .work = (settings.is_causal ? std::min(rows / 2, columns) : columns) *
                  (work_per_score + products * (is_backward ? 2.5 : 1))};
}

Values Attention::gradients(const Backward& node) const {
  const Value products = sum(node.dy * node.y, {node.y.rank() - 1});
  const Values operands = joined(node.operands, {node.other_results[0], node.dy, products});
  const Shape& shape = node.y.shape();
  std::vector<Type> types;
  for (const int tensor : {queries, keys, values}) {
    const Shape& own = operands[tensor].shape();
    types.push_back({node.y.dtype(), with_matrix(shape, own.end()[-2], own.back())});
  }
  Graph& graph = node.y.graph();
  Values gradients(node.operands.size());
  Values results;
  for (int i = 0; i < count_of(settings.modifiers); ++i) {
    const int operand = first_modifier + i;
    if (settings.modifiers[i].kind != ScoreModifier::Kind::add || !node.is_needed[operand])
      continue;
    results = graph.add_with_results(std::make_shared<Attention>(settings, true, i), operands,
                                     joined(types, {operands[operand].type()}));
    gradients[operand] = results.back();
  }
  if (results.empty())
    results = graph.add_with_results(std::make_shared<Attention>(settings, true), operands, types);
  for (const int tensor : {queries, keys, values})
    gradients[tensor] = sum_to(results[tensor], operands[tensor].shape());
  return gradients;
}

void Attention::evaluate(const NodeTypes& types, std::span<const Array> operands,
                         std::span<Array> results) const {
  const Shape& shape = types.operand(queries);
  for_each_position(with_matrix(shape, shape.end()[-2], 1), [&](const Position& query) {
    const ScoreRow scores(*this, operands, query);
    if (is_backward) return add_gradients(*this, operands, query, scores, results);
    const Index row = query.end()[-2];
    for (Index key = 0; key < std::ssize(scores.kept); ++key) {
      for (Index i = 0; i < types.result().back(); ++i) {
        results[0][entry_at(query, row, i)] += scores.probabilities[key] * scores.kept[key] *
                                               operands[values][entry_at(query, key, i)];
      }
    }
    results[1][query] = scores.greatest;
    results[1][entry_at(query, row, 1)] = scores.reciprocal;
  });
}

Value attention(Values operands, AttentionSettings settings) {
  Value& queries = operands[Attention::queries];
  const Index keys = operands[Attention::keys].shape().end()[-2];
  Shape shape = queries.shape();
  for (int i = 1; i < Attention::first_modifier + count_of(settings.modifiers); ++i) {
    const Shape own = operands[i].shape();
    for (int axis = 0; axis + 2 < count_of(own); ++axis)
      shape[axis] = std::max(shape[axis], own[axis]);
    if (i >= Attention::first_modifier)
      operands[i] = broadcast(operands[i], with_matrix(own, own.end()[-2], keys));
  }
  queries = broadcast(queries, shape);
  const Index rows = shape.end()[-2];
  const Index width = operands[Attention::values].shape().back();
  return queries.graph().add_with_results(std::make_shared<Attention>(std::move(settings)),
                                          operands,
                                          {{queries.dtype(), with_matrix(shape, rows, width)},
                                           {queries.dtype(), with_matrix(shape, rows, 2)}})[0];
}

}  // namespace tilewise
