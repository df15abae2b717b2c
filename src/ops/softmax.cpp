#include "ops/softmax.hpp"

#include "ops/checks.hpp"
#include "ops/map.hpp"
#include "ops/reduce.hpp"

namespace tilewise {

Value softmax(Value x, const Axes& axes, double floor) {
  check_floating(x, "a softmax");
  const Value powers = map("Exp", {x - max(x, axes)});
  Value y = powers * (1 / sum(powers, axes));
  if (floor > 0) y = map("Max", {y, floor});
  const auto rule = [=](Value dy) { return Values{y * (dy - sum(y * dy, axes))}; };
  if (floor > 0) return with_gradient(y, {x}, rule);
  return x.graph().add(std::make_shared<Softmax>(rule, axes), {y, x}, y.type());
}

Value log_softmax(Value x, const Axes& axes) {
  check_floating(x, "a softmax");
  const Value shifted = x - max(x, axes);
  const Value y = shifted - map("Log", {sum(map("Exp", {shifted}), axes)});
  const auto rule = [=](Value dy) {
    const Value total = sum(dy, axes);
    return Values{dy - map("Exp", {y}) * total};
  };
  return x.graph().add(std::make_shared<LogSoftmax>(rule), {y, x}, y.type());
}

}  // namespace tilewise
