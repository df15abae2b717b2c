#include "ops/gather.hpp"

#include <algorithm>

#include "ops/checks.hpp"
#include "ops/convert.hpp"
#include "ops/generate.hpp"
#include "ops/map.hpp"
#include "ops/reduce.hpp"
#include "ops/reshape.hpp"
#include "ops/softmax.hpp"

namespace tilewise {
namespace {

/// The limit on the product of a node's loop extents.
constexpr Index max_iterations = Index{1} << 62;

Value add_node(int axis, Gather::Rows rows, bool is_adjoint, Values operands, const Shape& result) {
  const Shape& picked = is_adjoint ? operands[0].shape() : result;
  const Index extent = is_adjoint ? result[axis] : operands[0].extent(axis);
  if (!is_within_limits(picked) || entries(picked) > max_iterations / extent) {
    reject("picking {} entries among {} passes the limit of 2^62 pairs", format_shape(picked),
           extent);
  }
  const DType dtype = operands[0].dtype();
  operands[0] = widen(operands[0]);
  return convert(operands[0].graph().add(std::make_shared<Gather>(axis, rows, is_adjoint), operands,
                                         {operands[0].dtype(), result}),
                 dtype);
}

/// The shape of the entries that `indices` pick from a table.
Shape gathered_shape(const Shape& table, const Shape& indices, int axis) {
  check_axis(table, axis);
  Shape picked = indices;
  bool fits = table.size() == indices.size();
  for (int other = 0; fits && other < count_of(table); ++other) {
    if (other == axis) continue;
    fits = picked[other] == table[other] || picked[other] == 1 || table[other] == 1;
    picked[other] = std::max(picked[other], table[other]);
  }
  if (!fits)
    reject("a table of shape {} and indices of shape {} do not broadcast outside axis {}.", table,
           indices, axis);
  return picked;
}

/// The node that computes a value, skipping reshapes.
const Node& source_of(const Graph& graph, ValueId value) {
  const Node& node =
      *std::ranges::find(graph.nodes, value, [](const Node& each) { return each.results[0]; });
  return op_as<Reshape>(node) != nullptr ? source_of(graph, node.operands[0]) : node;
}

/// True for the pick of each label's log-probability on a GPU. As a comparison, it fuses with the
/// softmax and its gradient, and neither is stored.
bool is_cross_entropy(Value table, Value labels, int axis, const Shape& picked) {
  return table.graph().current_device() == Device::gpu && !is_floating(labels.dtype()) &&
         Producer<LogSoftmax>(table).op != nullptr && picked[axis] == 1 &&
         entries(picked) * table.extent(axis) == entries(table.shape()) &&
         table.extent(axis) < Index{1} << 24;
}

}  // namespace

std::string Gather::describe() const {
  return fmt::format("{}[{}]", adjoint ? "scatter" : "gather", axis);
}

Signature Gather::signature(const NodeTypes& types) const {
  const Shape& picked_shape = adjoint ? types.operand() : types.result();
  const Shape& table_shape = adjoint ? types.result() : types.operand();
  const int row_loop = count_of(picked_shape);
  const Accesses picked = entrywise(picked_shape, picked_shape);
  Accesses table = entrywise(table_shape, picked_shape);
  table[axis] = Access::along(row_loop);

  Signature signature{joined(picked_shape, {table_shape[axis]}),
                      {adjoint ? picked : table, entrywise(types.operand(1), picked_shape)},
                      {adjoint ? table : picked}};
  if (types.operands.size() > 2) signature.operands.push_back(table);
  if (rows == Rows::spread) signature.named.emplace(Split::no_cuts)[sample_axis] = row_loop;
  signature.work /= static_cast<double>(table_shape[axis]);
  return signature;
}

Values Gather::gradients(const Backward& node) const {
  if (node.operands.size() > 2) return Op::gradients(node);
  return {add_node(axis, rows, !adjoint, {node.dy, node.operands[1]}, node.operands[0].shape()),
          {}};
}

void Gather::evaluate(const NodeTypes& types, std::span<const Array> operands,
                      std::span<Array> results) const {
  if (operands.size() > 2) results[0] = operands[2];
  const auto extent = static_cast<double>((adjoint ? types.result() : types.operand())[axis]);
  for_each_position(adjoint ? types.operand() : types.result(), [&](const Position& picked) {
    const double index = operands[1][picked];
    if (!(0 <= index && index < extent)) return;
    Position stored = picked;
    stored[axis] = static_cast<Index>(index);
    results[0][adjoint ? stored : picked] += operands[0][adjoint ? picked : stored];
  });
}

Value gather(Value table, Value indices, int axis, Gather::Rows rows) {
  const Shape picked = gathered_shape(table.shape(), indices.shape(), axis);
  if (is_cross_entropy(table, indices, axis, picked)) {
    const Value classes = iota(table.graph(), table.type(), axis);
    return sum(where(map("Equal", {classes, convert(indices, table.dtype())}), table, 0), {axis});
  }
  return add_node(axis, rows, false, {table, convert(indices, DType::f64)}, picked);
}

Value scatter(Value picked, Value indices, int axis, const Shape& table, Gather::Rows rows) {
  check_shape(table);
  const Shape reached = gathered_shape(table, indices.shape(), axis);
  const auto broadcasts = [](Index from, Index to) { return from == 1 || from == to; };
  if (!std::ranges::equal(reached, picked.shape(), broadcasts))
    reject("indices of shape {} do not scatter entries of shape {} into a table of shape {}.",
           indices.shape(), picked.shape(), table);
  return add_node(axis, rows, true, {picked, convert(indices, DType::f64)}, table);
}

Value add_sparsely(Value base, Value terms, double factor, Value is_allowed) {
  Graph& graph = base.graph();
  const Node node = source_of(graph, terms.id());
  const auto* op = op_as<Gather>(node);
  // Dense fallback. If the scatter gave partial sums, each rank would add the base again.
  if (op == nullptr || !op->adjoint || op->rows != Gather::Rows::spread) {
    return where(convert(is_allowed, base.dtype()), multiply_add(terms, factor, base), base);
  }
  const Shape& table = graph.shape(node.results[0]);
  const Values operands = {Value(graph, node.operands[0]) * factor,
                           where(is_allowed, Value(graph, node.operands[1]), -1),
                           reshape(base, table)};
  return reshape(add_node(op->axis, op->rows, true, operands, table), base.shape());
}

}  // namespace tilewise
