#include "ops/resample.hpp"

#include <fmt/format.h>

#include "backend/gpu/lowering.hpp"
#include "backend/gpu/sweep.hpp"
#include "backend/gpu/text.hpp"

namespace tilewise::gpu {

Recipe lower_resample(const Call& call, const Settings& settings) {
  const auto& op = op_of<Resample>(call);
  const auto [rule, inputs, outputs, before] = op.resampling;
  const View source = View::of(call, 0);
  const View result = View::of(call, 1);
  const Interval held = source.layout.box[op.axis];
  Sweep sweep(widened(result.layout.dtype), settings);
  sweep.expect_index(2 * (inputs + outputs));
  const std::string nth = op.adjoint ? sweep.reduce(op.resampling.most_readers()) : "";
  const auto [at, running] = walk(sweep, result);
  if (running == op.axis) sweep.vectorize(1);
  const std::string how = sweep.let(fmt::format("{{Resampling::Rule({}), {}, {}, {}}}",
                                                static_cast<int>(rule), inputs, outputs, before),
                                    "Resampling");
  const std::string own = fmt::format("{} + {}", at[op.axis], result.layout.box[op.axis].begin);
  const auto entry = [&](const std::string& index) {
    std::vector<std::string> coordinates = at;
    coordinates[op.axis] = fmt::format("{} - {}", index, held.begin);
    return entry_of(source, coordinates, running);
  };
  if (op.adjoint) {
    const std::string reader = sweep.let(fmt::format("{}.reader({}, {})", how, own, nth));
    const std::string share =
        sweep.let(fmt::format("{0} >= {1} && {0} < {2} ? {3}.share({0}, {4}) : 0", reader,
                              held.begin, held.end, how, own),
                  "T");
    sweep.write(entry_of(result, at, running),
                fmt::format("{} * {}", share, sweep.read(entry(reader), share + " != 0")),
                Sweep::Fold::sum);
  } else {
    const std::string blend = sweep.let(fmt::format("{}.blend({})", how, own), "auto");
    const std::string weight = sweep.let(blend + ".weight", "T");
    const std::string low = sweep.read(entry(blend + ".input"));
    const std::string high = sweep.read(entry(blend + ".input + 1"), weight + " != 0");
    sweep.write(entry_of(result, at, running),
                fmt::format("(1 - {0}) * {1} + {0} * {2}", weight, low, high));
  }
  Recipe recipe;
  sweep.append_to(recipe);
  return recipe;
}

}  // namespace tilewise::gpu
