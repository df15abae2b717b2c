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

/// The types around one node.
struct NodeTypes {
  std::vector<Type> operands;
  std::vector<Type> results;

  NodeTypes(const Graph& graph, const Node& node);
  NodeTypes(std::vector<Type> read, std::vector<Type> written)
      : operands(std::move(read)), results(std::move(written)) {}

  const Shape& operand(int i = 0) const { return operands[i].shape; }
  const Shape& result(int i = 0) const { return results[i].shape; }
};

/// A node with one result `y`, and the objective's gradient `dy` with respect to it.
struct Backward {
  Values operands;
  Value y;
  Value dy;
};

/// A primitive. Its own file also has the function that adds it to a graph and gives its shape.
class Op {
 public:
  Op() = default;
  Op(const Op&) = delete;
  Op& operator=(const Op&) = delete;
  virtual ~Op() = default;

  /// The name and the attributes.
  virtual std::string describe() const = 0;
  virtual Signature signature(const NodeTypes& types) const = 0;

  /// The gradient of each operand, or none for it. Unused ones are dropped later, so a rule builds
  /// them all.
  virtual Values gradients(const Backward& node) const;

  /// The slow, plain definition on whole tensors. `results` arrive shaped and filled with zeros.
  virtual void evaluate(const NodeTypes& types, std::span<const Array> operands,
                        std::span<Array> results) const = 0;

  /// True if the result may take the operand's memory, given the same layout.
  virtual bool may_overwrite(int /*result*/, int /*operand*/) const { return false; }
};

/// A primitive that only looks at its operand's memory in another way, and so has no kernel.
class ViewOp : public Op {
 public:
  /// The order in which the operand must lie, given its present one, and the result's.
  struct Orders {
    AxisOrder operand;
    AxisOrder result;
  };
  virtual Orders orders(const NodeTypes& types, const AxisOrder& operand) const = 0;

  /// The strides of the result's box within the operand's, unless that must be made dense first.
  virtual std::optional<Strides> strides(const NodeTypes& types, const Layout& operand,
                                         const Box& result) const = 0;

  /// The box of the operand that the view shows, out of the one that the signature asks for.
  virtual Box shown(const Box& operand, const Box& /*result*/) const { return operand; }
};

/// The node's primitive, if it is a `Kind`.
template <class Kind> const Kind* op_as(const Node& node) {
  return dynamic_cast<const Kind*>(node.op.get());
}

}  // namespace tilewise
