#include "ops/host_call.hpp"

#include <mutex>

#include "ops/checks.hpp"

namespace tilewise {
namespace {

struct HostFunctions {
  std::mutex mutex;
  std::map<std::string, HostFunction> by_name;
};

HostFunctions& host_functions() {
  static HostFunctions functions;
  return functions;
}

}  // namespace

void register_host_function(const std::string& name, HostFunction function) {
  const std::scoped_lock lock(host_functions().mutex);
  host_functions().by_name[name] = std::move(function);
}

Signature HostCall::signature(const NodeTypes& types) const {
  Signature whole{{}, {}, {Accesses(types.result().size())}};
  for (const Type& type : types.operands) whole.operands.emplace_back(type.shape.size());
  return whole;
}

void HostCall::evaluate(const NodeTypes&, std::span<const Array> operands,
                        std::span<Array> results) const {
  const auto view = [](Array& array) {
    return HostTensor{{DType::f64, array.shape}, reinterpret_cast<std::byte*>(array.values.data())};
  };
  std::vector<Array> copies(operands.begin(), operands.end());
  std::vector<HostTensor> views;
  std::ranges::transform(copies, std::back_inserter(views), view);
  run(views, view(results[0]));
}

void HostCall::run(const std::vector<HostTensor>& operands, const HostTensor& result) const {
  std::unique_lock lock(host_functions().mutex);
  const HostFunction function = host_functions().by_name[name];
  lock.unlock();
  if (!function) reject("the graph calls '{}', which this program has not registered.", name);
  function(operands, result);
}

Value host_call(const std::string& name, const Values& operands, const Type& result) {
  if (operands.empty() || !is_floating(result.dtype))
    reject("a host call needs an operand, and a result of floats.");
  for (const Value operand : operands) check_floating(operand, "a host call");
  return operands[0].graph().add(std::make_shared<HostCall>(name), operands, result);
}

}  // namespace tilewise
