#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/array.hpp"
#include "geometry/layout.hpp"
#include "ir/graph.hpp"
#include "ir/signature.hpp"

namespace tilewise {

/// The types of a node's operands and results.
struct NodeTypes {
  std::vector<Type> operands;
  std::vector<Type> results;

  NodeTypes(const Graph& graph, const Node& node);
  NodeTypes(std::vector<Type> read, std::vector<Type> written)
      : operands(std::move(read)), results(std::move(written)) {}

  const Shape& operand(int i = 0) const { return operands[i].shape; }
  const Shape& result(int i = 0) const { return results[i].shape; }
};

/// A node with the first result `y`, and the objective's gradient `dy` with respect to that.
struct Backward {
  Values operands;
  Value y;
  Value dy;
  Values other_results;
  /// For each operand, whether anything reads its gradient.
  std::vector<bool> is_needed;
};

/// A primitive operation. Each primitive's file also has the builder that infers its shape and adds
/// it to a graph.
class Op {
 public:
  Op() = default;
  Op(const Op&) = delete;
  Op& operator=(const Op&) = delete;
  virtual ~Op() = default;

  /// The name and the attributes.
  virtual std::string describe() const = 0;
  virtual Signature signature(const NodeTypes& types) const = 0;

  /// The gradient of each operand, or an empty value. Unused nodes are pruned later, so a rule may
  /// build them all.
  virtual Values gradients(const Backward& node) const;

  /// The slow reference implementation on whole tensors. `results` arrive shaped and zero-filled.
  virtual void evaluate(const NodeTypes& types, std::span<const Array> operands,
                        std::span<Array> results) const = 0;

  /// True if the result may be computed in place over the operand, given the same layout.
  virtual bool may_overwrite(int /*result*/, int /*operand*/) const { return false; }
};

/// A primitive whose result is a view of its operand's buffer, and so has no kernel.
class ViewOp : public Op {
 public:
  /// The axis order that the operand must have, given its current order, and the result's order.
  struct Orders {
    AxisOrder operand;
    AxisOrder result;
  };
  virtual Orders orders(const NodeTypes& types, const AxisOrder& operand) const = 0;

  /// The strides of the view into the operand, or nullopt if the operand must be made dense first.
  virtual std::optional<Strides> strides(const NodeTypes& types, const Layout& operand,
                                         const Box& result) const = 0;

  /// The part of the operand that the view aliases, within the box that the signature requires.
  virtual Box shown(const Box& operand, const Box& /*result*/) const { return operand; }
};

/// The node's primitive, or null if it is not a `Kind`.
template <class Kind> const Kind* op_as(const Node& node) {
  return dynamic_cast<const Kind*>(node.op.get());
}

/// The primitive that computes a value of a graph under construction, and that node's operands.
template <class Kind> struct Producer {
  explicit Producer(Value value) {
    const Node& node = value.graph().producer(value.id());
    op = op_as<Kind>(node);
    for (const ValueId operand : node.operands) operands.emplace_back(value.graph(), operand);
  }

  /// Null if it is not a `Kind`.
  const Kind* op;
  Values operands;
};

}  // namespace tilewise
