#include "ops/convert.hpp"

#include <cmath>

#include "scalar/integers.hpp"

namespace tilewise {

double nearest(double number, DType narrow) {
  const bool is_half = narrow == DType::f16;
  const int digits = is_half ? 11 : 8;
  const int greatest_exponent = is_half ? 15 : 127;
  if (!std::isnormal(number)) return number;
  const double step =
      std::ldexp(1, std::max(std::ilogb(number), 1 - greatest_exponent) + 1 - digits);
  const double result = std::nearbyint(number / step) * step;
  return std::ilogb(result) > greatest_exponent ? number * HUGE_VAL : result;
}

std::string Copy::describe() const {
  return rounding ? "round to " + std::string(name_of(*rounding)) : "copy";
}

Signature Copy::signature(const NodeTypes& types) const {
  const Accesses same = entrywise(types.result(), types.result());
  return {types.result(), {same}, {same}};
}

Values Copy::gradients(const Backward& node) const {
  if (rounding && rounds_gradient) return {rounded(node.dy, *rounding)};
  return {convert(node.dy, node.operands[0].dtype())};
}

void Copy::evaluate(const NodeTypes& types, std::span<const Array> operands,
                    std::span<Array> results) const {
  results[0] = operands[0];
  if (!is_floating(types.results[0].dtype)) {
    with_any_type(types.results[0].dtype, [&]<class T>() {
      for (double& value : results[0].values) value = static_cast<double>(converted<T>(value));
    });
  }
  if (!rounding) return;
  for (double& value : results[0].values) value = nearest(value, *rounding);
}

Value convert(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return x.graph().add(std::make_shared<Copy>(), {x}, {dtype, x.shape()});
}

Value rounded(Value x, DType narrow, bool rounds_gradient) {
  if (!is_narrow(narrow)) reject("{} is not a narrow type.", name_of(narrow));
  return x.graph().add(std::make_shared<Copy>(narrow, rounds_gradient), {convert(x, DType::f32)},
                       {DType::f32, x.shape()});
}

}  // namespace tilewise
