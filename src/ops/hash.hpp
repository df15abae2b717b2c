#pragma once

#include "ir/op.hpp"

namespace tilewise {

/// A number in [0, 1] from the MD5 of each entry's bytes in `dtype`. Both tensors are doubles.
class Hash final : public Op {
 public:
  explicit Hash(DType hashed) : dtype(hashed) {}
  std::string describe() const override;
  Signature signature(const NodeTypes& types) const override;
  Values gradients(const Backward& node) const override;
  void evaluate(const NodeTypes& types, std::span<const Array> operands,
                std::span<Array> results) const override;
  double of(double entry) const;

  const DType dtype;
};

Value hash(Value x);

}  // namespace tilewise
