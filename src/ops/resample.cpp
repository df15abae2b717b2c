#include "ops/resample.hpp"

#include <fmt/format.h>

namespace tilewise {

std::string Resample::describe() const {
  constexpr std::array names = {"nearest", "linear", "linear_by_corners", "reflect", "replicate"};
  return fmt::format("{}[{} {}]", adjoint ? "resample_adjoint" : "resample", axis,
                     names[static_cast<int>(resampling.rule)]);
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
    const auto [input, weight] = resampling.blend(output[axis]);
    for (const auto& [index, share] : {std::pair(input, 1 - weight), {input + 1, weight}}) {
      if (share == 0) continue;
      Position source = output;
      source[axis] = index;
      results[0][adjoint ? source : output] += share * operands[0][adjoint ? output : source];
    }
  });
}

Value resample(Value x, int axis, Resampling::Rule rule, Index extent, Index before) {
  if (extent == x.extent(axis)) return x;
  Type type = x.type();
  type.shape[axis] = extent;
  const Resampling resampling{rule, x.extent(axis), extent, before};
  return x.graph().add(std::make_shared<Resample>(axis, resampling, false), {x}, type);
}

}  // namespace tilewise
