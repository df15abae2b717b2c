#include "ops/attention_fusion.hpp"

#include <cmath>

#include "ops/attention.hpp"
#include "ops/contract.hpp"
#include "ops/convert.hpp"
#include "ops/generate.hpp"
#include "ops/map.hpp"
#include "ops/reshape.hpp"
#include "ops/softmax.hpp"
#include "ops/transpose.hpp"

namespace tilewise {
namespace {

/// The most nodes between the first product and the softmax.
constexpr int longest_path = 14;
/// With longer dot products than this and than the keys, the scores are small and worth storing.
constexpr Index longest_depth = 256;

/// The operands of the map that computes `x`, or none if that is not the named operator.
Values arguments_of(Value x, std::string_view name) {
  const Producer<Map> made(x);
  return made.op != nullptr && made.op->formula == Formula::named(name) ? made.operands : Values();
}

/// `x` before the nodes that only reshape or repeat it.
Value before_reshaping(Value x) {
  if (const Producer<Reshape> made(x); made.op != nullptr)
    return before_reshaping(made.operands[0]);
  const Values repeated = arguments_of(x, "Identity");
  return repeated.empty() ? x : before_reshaping(repeated[0]);
}

std::optional<double> constant_entry(Value x) {
  const Constant* fill = Producer<Constant>(before_reshaping(x)).op;
  return fill == nullptr ? std::nullopt : std::optional(fill->value);
}

/// A comparison's result, before it became a boolean and then a number again.
Value before_conversions(Value mask) {
  const Producer<Copy> copy(mask);
  if (copy.op != nullptr) return before_conversions(copy.operands[0]);
  const Producer<Reshape> view(mask);
  const bool adds_axes = view.op != nullptr && view.operands[0].rank() == 2 && mask.rank() > 2 &&
                         drop_front(mask.shape(), mask.rank() - 2) == view.operands[0].shape();
  return adds_axes ? before_conversions(view.operands[0]) : mask;
}

/// True for the coordinates along the axis that is `from_end` before the end of the scores' shape.
bool counts_along(Value x, const Shape& scores, int from_end) {
  const Value source = before_reshaping(x);
  const Index extent = scores.end()[-from_end];
  return Producer<Iota>(source).op != nullptr && x.rank() >= from_end &&
         x.shape().end()[-from_end] == extent && entries(x.shape()) == extent &&
         entries(source.shape()) == extent;
}

bool is_causal_mask(Value mask, const Shape& scores) {
  const Values sides = arguments_of(before_conversions(mask), "Greater");
  return !sides.empty() && counts_along(sides[0], scores, 1) && counts_along(sides[1], scores, 2);
}

Shape batch_of(const Shape& shape) { return {shape.begin(), shape.end() - 2}; }
Shape matrix_of(const Shape& shape) { return {shape.end() - 2, shape.end()}; }

/// The operand of a rounding or of a reshape of just the batch axes, or else none.
Value same_matrices(Value x) {
  if (const Producer<Copy> copy(x); copy.op != nullptr && copy.op->rounding)
    return copy.operands[0];
  const Producer<Reshape> made(x);
  const bool keeps_matrix = made.op != nullptr && x.rank() >= 2 && made.operands[0].rank() >= 2 &&
                            matrix_of(made.operands[0].shape()) == matrix_of(x.shape());
  return keeps_matrix ? made.operands[0] : Value();
}

/// A tensor of matrices that broadcasts to the batch axes `batch`.
struct Batched {
  Value tensor;
  Shape batch;

  /// The tensor that broadcasts in the same way to a reshaping of those axes.
  Value reshaped(const Shape& other) const {
    Shape expanded = tensor.shape();
    Shape shape = joined(Shape(other.size(), 1), matrix_of(expanded));
    for (const auto& [from, to] : reshape_groups(batch, other)) {
      if (entries(select(expanded, from)) == 1) continue;
      for (const int axis : from) expanded[axis] = batch[axis];
      for (const int axis : to) shape[axis] = other[axis];
    }
    return reshape(broadcast(tensor, expanded), shape);
  }
};

/// `x` with the axes of the labels `wanted`, of which those that it lacks get an extent of 1.
Value with_labels(Value x, const Axes& own, const Axes& wanted) {
  Axes order;
  Shape shape;
  for (const int label : wanted) {
    const auto axis = static_cast<int>(std::ranges::find(own, label) - own.begin());
    if (axis < x.rank()) order.push_back(axis);
    shape.push_back(axis < x.rank() ? x.extent(axis) : 1);
  }
  return reshape(transpose(x, order), shape);
}

/// The one label of `own` that `others` lack.
std::optional<int> only_own_label(Axes own, const Axes& others) {
  std::erase_if(own, [&](int label) { return std::ranges::count(others, label) > 0; });
  return own.size() == 1 ? std::optional(own[0]) : std::nullopt;
}

/// The queries, the keys and each modifier's tensor.
struct Scores {
  std::vector<Batched> tensors;
  AttentionSettings settings;
};

std::optional<Scores> scores_of_product(Value x, const Producer<Contract>& product) {
  const Contract::Labels& labels = product.op->labels;
  const int query = labels[2].end()[-2];
  const int key = labels[2].back();
  const int first = std::ranges::count(labels[0], query) > 0 ? 0 : 1;
  const std::optional<int> depth = only_own_label(labels[first], labels[2]);
  if (!depth || std::ranges::count(labels[first], key) > 0 ||
      std::ranges::count(labels[1 - first], query) > 0)
    return std::nullopt;
  const Axes batch(labels[2].begin(), labels[2].end() - 2);
  const auto side = [&](int i, int rows) {
    return Batched{with_labels(product.operands[i], labels[i], joined(batch, {rows, *depth})),
                   batch_of(x.shape())};
  };
  Scores scores{{side(first, query), side(1 - first, key)}};
  if (scores.tensors[0].tensor.shape().back() > std::max(longest_depth, x.shape().back()))
    return std::nullopt;
  return scores;
}

/// Moves a factor or a divisor of the scores to the queries and the modifiers.
bool move_scale(Scores& scores, Value factor, bool divides, const Shape& shape) {
  const auto scaled = [&](Value x, Term by) { return divides ? x / by : x * by; };
  Batched& queries = scores.tensors[0];
  const std::optional<double> number = constant_entry(factor);
  if (!number) {
    if (factor.shape().back() > 1 || scores.tensors.size() > 2 || scores.settings.is_causal)
      return false;
    queries.tensor =
        scaled(queries.tensor, Batched{factor, batch_of(shape)}.reshaped(queries.batch));
    return true;
  }
  if (!std::isnormal(*number) || *number < 0) return false;
  queries.tensor = scaled(queries.tensor, *number);
  for (int i = 2; ScoreModifier& modifier : scores.settings.modifiers) {
    Value& tensor = scores.tensors[i++].tensor;
    if (modifier.kind == ScoreModifier::Kind::add) tensor = scaled(tensor, *number);
    modifier.fill = static_cast<float>(divides ? modifier.fill / *number : modifier.fill * *number);
  }
  return true;
}

/// Adds the map that computes `x` from the scores, which are its argument number `place`.
bool add_map(Scores& scores, Value x, int place) {
  using enum ScoreModifier::Kind;
  const auto [op, arguments] = Producer<Map>(x);
  const std::string name = op->formula.name();
  const auto modify = [&](Value tensor, ScoreModifier modifier) {
    scores.tensors.push_back({tensor, batch_of(x.shape())});
    scores.settings.modifiers.push_back(modifier);
    return true;
  };
  if (name == "Multiply" || (name == "Divide" && place == 0))
    return move_scale(scores, arguments[1 - place], name == "Divide", x.shape());
  if (name == "Add") return modify(arguments[1 - place], {add});
  if (name == "Subtract" && place == 0) return modify(-arguments[1], {add});
  const std::optional<double> fill =
      name == "Where" && place > 0 ? constant_entry(arguments[3 - place]) : std::nullopt;
  // The causal mask applies last, and would hide what a later mask fills in.
  if (!fill || (scores.settings.is_causal && *fill != -HUGE_VAL)) return false;
  if (place == 2 && *fill == -HUGE_VAL && is_causal_mask(arguments[0], x.shape()))
    return scores.settings.is_causal = true;
  return modify(arguments[0], {place == 2 ? fill_where_set : fill_where_zero, *fill});
}

std::optional<Scores> scores_of(Value x, int steps_left) {
  if (const Producer<Contract> product(x); product.op != nullptr)
    return scores_of_product(x, product);
  if (steps_left == 0) return std::nullopt;
  if (const Value before = same_matrices(x)) return scores_of(before, steps_left - 1);
  const auto [op, arguments] = Producer<Map>(x);
  for (int place = 0; op != nullptr && arguments.size() > 1 && place < count_of(arguments);
       ++place) {
    if (arguments[place].shape() != x.shape()) continue;
    std::optional<Scores> scores = scores_of(arguments[place], steps_left - 1);
    if (scores && add_map(*scores, x, place)) return scores;
  }
  return std::nullopt;
}

/// For `(uniform < a) * b`, returns the dropout and its step.
std::optional<std::pair<AttentionDropout, Value>> dropout_of(Value factors) {
  const Values scaled = arguments_of(factors, "Multiply");
  const Values sides =
      scaled.empty() ? Values() : arguments_of(before_conversions(scaled[0]), "Less");
  if (sides.empty() || sides[0].type() != factors.type()) return std::nullopt;
  const auto [draw, counters] = Producer<Random>(sides[0]);
  const std::optional<double> bound = constant_entry(sides[1]);
  const std::optional<double> scale = constant_entry(scaled[1]);
  if (draw == nullptr || draw->variate != Variate::uniform || !bound || !scale ||
      constant_entry(counters[1]) != 0.0)
    return std::nullopt;
  return std::pair(AttentionDropout{draw->stream, static_cast<float>(*bound), *scale}, counters[0]);
}

/// The attention whose last product has these probabilities and values, or else none.
Value attention_with(Value probabilities, const std::function<Value()>& values) {
  std::optional<std::pair<AttentionDropout, Value>> dropout;
  Value x = probabilities;
  while (Producer<Softmax>(x).op == nullptr) {
    const Values factors = arguments_of(x, "Multiply");
    if (const Value before = same_matrices(x)) {
      x = before;
      continue;
    }
    if (dropout || factors.empty() || factors[0].type() != factors[1].type()) return {};
    dropout = dropout_of(factors[1]);
    if (!dropout) return {};
    x = factors[0];
  }
  const auto [softmax, arguments] = Producer<Softmax>(x);
  if (softmax->axes != Axes{x.rank() - 1}) return {};
  std::optional<Scores> scores = scores_of(arguments[1], longest_path);
  if (!scores) return {};
  std::vector<Batched>& tensors = scores->tensors;
  tensors.insert(tensors.begin() + Attention::values, {values(), batch_of(probabilities.shape())});
  const Index widest = std::max(tensors[Attention::keys].tensor.shape().back(),
                                tensors[Attention::values].tensor.shape().back());
  if (x.graph().current_device() == Device::gpu && widest > Attention::widest_on_gpu) return {};
  // The finest batch axes need the least repetition of biases.
  const Shape batch =
      std::ranges::max(tensors, {}, [](const Batched& one) { return one.batch.size(); }).batch;
  Values operands;
  for (const Batched& one : tensors) operands.push_back(one.reshaped(batch));
  if (dropout) {
    scores->settings.dropout = dropout->first;
    operands.push_back(dropout->second);
  }
  const Value y = attention(operands, std::move(scores->settings));
  return reshape(y, joined(batch_of(probabilities.shape()), matrix_of(y.shape())));
}

}  // namespace

Value fuse_attention(Value product) {
  if (product.dtype() != DType::f32) return product;
  const auto [op, operands] = Producer<Contract>(product);
  for (const int side : {0, 1}) {
    Value probabilities = operands[side];
    Axes labels = op->labels[side];
    if (const Producer<Transpose> view(probabilities); view.op != nullptr) {
      probabilities = view.operands[0];
      labels = select(labels, inverse(view.op->axes));
    }
    const Axes& others = op->labels[1 - side];
    const std::optional<int> width = only_own_label(others, labels);
    if (labels.size() < 2 || !width || only_own_label(labels, op->labels[2]) != labels.back() ||
        std::ranges::count(others, labels.end()[-2]) > 0)
      continue;
    const Axes batch(labels.begin(), labels.end() - 2);
    const auto values = [&, other = operands[1 - side]] {
      return with_labels(other, others, joined(batch, {labels.back(), *width}));
    };
    if (const Value y = attention_with(probabilities, values))
      return with_labels(y, joined(batch, {labels.end()[-2], *width}), op->labels[2]);
  }
  return product;
}

}  // namespace tilewise
