#pragma once

#include "ir/op.hpp"
#include "scalar/philox.hpp"

namespace tilewise {

/// A primitive whose entries depend on their position alone.
class Generator : public Op {
 public:
  Signature signature(const NodeTypes& types) const final;
  Values gradients(const Backward& node) const final { return Values(node.operands.size()); }
};

class Constant final : public Generator {
 public:
  explicit Constant(double fill) : value(fill) {}
  std::string describe() const override;
  void evaluate(const NodeTypes&, std::span<const Array>, std::span<Array> results) const override;

  const double value;
};

/// Each entry is its own coordinate along `axis`.
class Iota final : public Generator {
 public:
  explicit Iota(int along) : axis(along) {}
  std::string describe() const override;
  void evaluate(const NodeTypes&, std::span<const Array>, std::span<Array> results) const override;

  const int axis;
};

/// Consecutive numbers of a random stream, in row-major order. The operands are the step and the
/// index of the first sample.
class Random final : public Generator {
 public:
  Random(RandomStream source, Variate kind) : stream(source), variate(kind) {}
  std::string describe() const override;
  void evaluate(const NodeTypes&, std::span<const Array> operands,
                std::span<Array> results) const override;

  const RandomStream stream;
  const Variate variate;
};

/// For an integer type, `value` is a whole number of at most 2^53, and wraps as `convert` does.
Value constant(Graph& graph, double value, const Type& type);
/// A constant that broadcasts against `other`.
Value constant_for(Value other, double value);

/// The coordinates along `axis` of a tensor of this type. The other axes have extent 1.
Value iota(Graph& graph, const Type& type, int axis);

/// Random numbers typed and sharded as `like`. `step` and `first_sample` are scalar doubles.
Value random(Value like, RandomStream stream, Variate variate, Value step, Value first_sample);

}  // namespace tilewise
