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

/// How a variable is to be spread over the ranks.
struct Storage {
  /// Another variable of the same shape, which it is stored like.
  std::string like;
  /// No two ranks keep the same entries, even if both use them.
  bool is_sharded = false;
};

/// State that lasts from run to run: weights, optimizer state and hyperparameters.
class Variable final : public Parameter {
 public:
  Variable(std::string key, double fill, Storage spread)
      : Parameter(std::move(key)), initial(fill), storage(std::move(spread)) {}
  std::string describe() const override;

  /// What every entry holds until something is written.
  const double initial;
  const Storage storage;
};

Value input(Graph& graph, std::string name, Type type);
Value variable(Graph& graph, std::string name, Type type, double initial = 0, Storage storage = {});

}  // namespace tilewise
