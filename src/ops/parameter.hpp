#pragma once

#include "ir/op.hpp"

namespace tilewise {

/// A value that comes from outside the graph, by name.
class Parameter : public Op {
 public:
  explicit Parameter(std::string key) : name(std::move(key)) {}
  Signature signature(const NodeTypes& types) const final;
  void evaluate(const NodeTypes&, std::span<const Array>, std::span<Array>) const final;

  const std::string name;
};

/// Data that is new in each run. A rank is fed just the boxes that it reads.
class Input final : public Parameter {
 public:
  using Parameter::Parameter;
  std::string describe() const override;
};

/// State that lasts from run to run: weights, optimizer state and hyperparameters.
class Variable final : public Parameter {
 public:
  Variable(std::string key, double fill) : Parameter(std::move(key)), initial(fill) {}
  std::string describe() const override;

  /// What every entry holds until something is written.
  const double initial;
};

Value input(Graph& graph, std::string name, Type type);
Value variable(Graph& graph, std::string name, Type type, double initial = 0);

}  // namespace tilewise
