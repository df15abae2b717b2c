#pragma once

#include <functional>

#include "ir/op.hpp"

namespace tilewise {

/// A whole tensor in host memory, dense and row-major.
struct HostTensor {
  Type type;
  std::byte* data = nullptr;
};

/// Reads the operands, and fills the result.
using HostFunction = std::function<void(const std::vector<HostTensor>&, const HostTensor&)>;

/// For all graphs of the process. An empty function removes the name.
void register_host_function(const std::string& name, HostFunction function);

/// Calls the function that has a name at the time of the run. Every rank passes it whole tensors.
/// It has no gradient, and no GPU kernel.
class HostCall final : public Op {
 public:
  explicit HostCall(std::string function) : name(std::move(function)) {}
  std::string describe() const override { return "host call " + name; }
  Signature signature(const NodeTypes& types) const override;
  Values gradients(const Backward& node) const override { return Values(node.operands.size()); }
  void evaluate(const NodeTypes& types, std::span<const Array> operands,
                std::span<Array> results) const override;
  void run(const std::vector<HostTensor>& operands, const HostTensor& result) const;

  const std::string name;
};

/// All tensors are floats.
Value host_call(const std::string& name, const Values& operands, const Type& result);

}  // namespace tilewise
