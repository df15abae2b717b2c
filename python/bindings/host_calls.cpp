#include "bindings.hpp"
#include "ops/host_call.hpp"

namespace tilewise {
namespace {

using HostArray = nb::ndarray<nb::numpy>;
using PythonFunction = std::function<void(std::vector<HostArray>, HostArray)>;

HostArray host_array(const HostTensor& tensor) {
  const std::vector<std::size_t> shape(tensor.type.shape.begin(), tensor.type.shape.end());
  // With an owner, nanobind passes the memory itself.
  const nb::capsule owner(tensor.data, [](void*) noexcept {});
  return {tensor.data,  shape.size(),
          shape.data(), owner,
          nullptr,      tensor.type.dtype == DType::f64 ? nb::dtype<double>() : nb::dtype<float>()};
}

void register_python_function(const std::string& name, std::optional<PythonFunction> function) {
  if (!function) return register_host_function(name, nullptr);
  register_host_function(name,
                         [call = std::make_shared<PythonFunction>(std::move(*function))](
                             const std::vector<HostTensor>& operands, const HostTensor& result) {
                           const nb::gil_scoped_acquire lock;
                           std::vector<HostArray> arrays;
                           std::ranges::transform(operands, std::back_inserter(arrays), host_array);
                           (*call)(arrays, host_array(result));
                         });
}

}  // namespace

void bind_host_calls(nb::module_& module) {
  module.def("register_host_function", &register_python_function, nb::arg(), nb::arg().none());
}

}  // namespace tilewise
