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

/// Data that is new in each run.
class Input final : public Parameter {
 public:
  explicit Input(std::string key, std::optional<Split> split = {})
      : Parameter(std::move(key)), sharding(split) {}
  std::string describe() const override;

  /// If set, a rank is fed its shard and exchanges halos. Otherwise it is fed each box that it
  /// reads.
  const std::optional<Split> sharding;
};

/// How a variable is to be sharded.
struct Storage {
  /// Another variable of the same shape, whose sharding it takes.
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

/// True for an input without a sharding, of which any rank can read any box.
bool is_fed_on_demand(const Node& node);

Value input(Graph& graph, std::string name, Type type);
Value variable(Graph& graph, std::string name, Type type, double initial = 0, Storage storage = {});

}  // namespace tilewise
