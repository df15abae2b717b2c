#include "ops/fused.hpp"

#include <fmt/ranges.h>

#include "ops/convert.hpp"
#include "ops/reduce.hpp"
#include "scalar/philox.hpp"

namespace tilewise {

std::string Fused::describe() const {
  std::vector<std::string> parts;
  int target = code.operands;
  for (const double value : code.constants) parts.push_back(fmt::format("r{}={}", target++, value));
  for (const auto& [formula, arguments, rounding, stream] : code.instructions) {
    const std::string name =
        stream ? "random" : (rounding ? std::string(name_of(*rounding)) : formula.name());
    parts.push_back(fmt::format("r{}={}(r{})", target++, name, fmt::join(arguments, ",r")));
  }
  for (const Result& result : code.results) parts.push_back(fmt::format("->r{}", result.source));
  return fmt::format("fused {} {{{}}}", format_shape(shape), fmt::join(parts, " "));
}

Signature Fused::signature(const NodeTypes& types) const {
  Signature signature{shape};
  for (const Type& type : types.operands)
    signature.operands.push_back(entrywise(type.shape, shape));
  for (const Type& type : types.results) signature.results.push_back(entrywise(type.shape, shape));
  for (const Result& result : code.results) signature.reductions.push_back(result.reduction);
  signature.work *= count_of(code.instructions) + count_of(code.results);
  return signature;
}

void Fused::evaluate(const NodeTypes& types, std::span<const Array> operands,
                     std::span<Array> results) const {
  for (int i = 0; i < count_of(results); ++i) {
    std::ranges::fill(results[i].values, identity_of(code.results[i].reduction));
  }
  for_each_position(shape, [&](const Position& at) {
    std::vector<double> registers;
    for (const Array& operand : operands) registers.push_back(operand[at]);
    registers = joined(registers, code.constants);
    for (const auto& [formula, sources, rounding, stream] : code.instructions) {
      const std::vector<double> arguments = select(registers, sources);
      double value = formula.evaluate(arguments.data(), arithmetic(types));
      if (stream) {
        const Strides strides = row_major_strides(shape);
        const Index first = static_cast<Index>(arguments[1]) * strides[0];
        RandomStream{*stream}.fill(Variate::uniform, static_cast<Index>(arguments[0]),
                                   first + dot(at, strides), 1, &value);
      }
      registers.push_back(rounding ? nearest(value, *rounding) : value);
    }
    for (int i = 0; i < count_of(results); ++i) {
      const auto [source, reduction, moment] = code.results[i];
      results[i][at] = combine(reduction, results[i][at], term_of(registers[source], moment));
    }
  });
}

std::pair<std::shared_ptr<const Fused>, Axes> Fused::only(const Axes& results) const {
  const int first = code.first_instruction();
  std::vector<bool> is_read(code.registers(), false);
  for (const int result : results) is_read[code.results[result].source] = true;
  for (int target = code.registers() - 1; target >= first; --target) {
    if (!is_read[target]) continue;
    for (const int source : code.instructions[target - first].arguments) is_read[source] = true;
  }
  Code kept;
  Axes operands;
  std::vector<int> renamed(code.registers());
  for (int old = 0; old < code.registers(); ++old) {
    if (!is_read[old]) continue;
    renamed[old] = kept.registers();
    if (old < code.operands) {
      operands.push_back(old);
      ++kept.operands;
    } else if (old < first) {
      kept.constants.push_back(code.constants[old - code.operands]);
    } else {
      Instruction& copy = kept.instructions.emplace_back(code.instructions[old - first]);
      copy.arguments = select(renamed, copy.arguments);
    }
  }
  kept.results = select(code.results, results);
  for (Result& result : kept.results) result.source = renamed[result.source];
  return {std::make_shared<Fused>(shape, std::move(kept)), operands};
}

bool Fused::may_overwrite(int result, int operand) const {
  // A result may be written as soon as it is computed, so nothing after that may read the operand.
  const int last_safe = code.results[result].source - code.first_instruction();
  for (int i = std::max(last_safe + 1, 0); i < count_of(code.instructions); ++i) {
    if (std::ranges::count(code.instructions[i].arguments, operand) > 0) return false;
  }
  return std::ranges::count(code.results, operand, &Result::source) == 0;
}

}  // namespace tilewise
