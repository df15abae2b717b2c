#include "ops/resample.hpp"

#include <cmath>

#include "ops/checks.hpp"
#include "ops/convert.hpp"

namespace tilewise {
namespace {

void check_resampling(const Resampling& how) {
  using enum Resampling::Rule;
  const auto [rule, inputs, outputs, before, factor] = how;
  const char* const name = resampling_rule_names[static_cast<int>(rule)];
  const Index after = outputs - inputs - before;
  if (outputs < 1) reject("an axis cannot be resampled to {} entries.", outputs);
  if (rule == repeat && outputs % inputs != 0)
    reject("{} entries cannot be repeated to give {}.", inputs, outputs);
  if (rule == area && outputs > (Index{1} << 62) / inputs)
    reject("averaging {} entries into {} passes the limit of 2^62 pairs", inputs, outputs);
  if (how.pads() &&
      (std::min(before, after) < 0 || (rule == reflect && std::max(before, after) >= inputs)))
    reject("'{}' cannot pad {} entries with {} before and {} after.", name, inputs, before, after);
  if (!how.pads() && before != 0) reject("'{}' does not pad, so 'before' must be 0.", name);
  if (factor == 0) return;
  if (how.pads() || how.aligns_corners() || rule == repeat || rule == area)
    reject("'{}' takes no factor.", name);
  const double wanted = static_cast<double>(inputs) * factor;
  if (!(static_cast<double>(outputs) <= wanted * (1 + 1e-9) &&
        wanted < static_cast<double>(outputs + 1)))
    reject("the factor {} turns {} entries into {}, not {}.", factor, inputs, std::floor(wanted),
           outputs);
}

}  // namespace

std::string Resample::describe() const {
  return fmt::format("{}[{} {}]", adjoint ? "resample_adjoint" : "resample", axis,
                     resampling_rule_names[static_cast<int>(resampling.rule)]);
}

Signature Resample::signature(const NodeTypes& types) const {
  const Shape& loops = adjoint ? types.operand() : types.result();
  const Accesses output = entrywise(loops, loops);
  Accesses input = output;
  input[axis].reach = [how = resampling](Interval outputs) { return inputs_read(how, outputs); };
  return adjoint ? Signature{loops, {output}, {input}} : Signature{loops, {input}, {output}};
}

Values Resample::gradients(const Backward& node) const {
  return {node.y.graph().add(std::make_shared<Resample>(axis, resampling, !adjoint), {node.dy},
                             node.operands[0].type())};
}

void Resample::evaluate(const NodeTypes& types, std::span<const Array> operands,
                        std::span<Array> results) const {
  for_each_position(signature(types).loops, [&](const Position& output) {
    const Resampling::Taps taps = resampling.taps(output[axis]);
    Position source = output;
    for (source[axis] = taps.first; source[axis] < taps.first + taps.count; ++source[axis]) {
      results[0][adjoint ? source : output] +=
          resampling.weight(taps, source[axis]) * operands[0][adjoint ? output : source];
    }
  });
}

Value resample(Value x, int axis, Resampling::Rule rule, Index extent, Index before,
               double factor) {
  check_axis(x.shape(), axis);
  const Resampling resampling{rule, x.extent(axis), extent, before, factor};
  check_resampling(resampling);
  if (!resampling.selects()) check_floating(x, "interpolation");
  // As in PyTorch, linear interpolation to the same extent ignores its factor.
  if (extent == x.extent(axis) && (factor == 0 || rule == Resampling::Rule::linear)) return x;
  const Value wide = widen(x);
  Type type = wide.type();
  type.shape[axis] = extent;
  return convert(x.graph().add(std::make_shared<Resample>(axis, resampling, false), {wide}, type),
                 x.dtype());
}

}  // namespace tilewise
