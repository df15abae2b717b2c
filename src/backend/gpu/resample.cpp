#include "ops/resample.hpp"

#include <fmt/ranges.h>

#include "backend/gpu/lowering.hpp"
#include "backend/gpu/sweep.hpp"
#include "backend/gpu/text.hpp"

namespace tilewise::gpu {
namespace {

/// An output with more taps than this is a reduction over them.
constexpr Index most_unrolled_taps = 4;

}  // namespace

Recipe lower_resample(const Call& call, const Settings& settings) {
  const auto& op = op_of<Resample>(call);
  const auto [rule, inputs, outputs, before, factor] = op.resampling;
  const View source = View::of(call, 0);
  const View result = View::of(call, 1);
  const Interval held = source.layout.box[op.axis];
  Sweep sweep(widened(result.layout.dtype), settings);
  sweep.expect_index(2 * (inputs + outputs));
  const Index terms = op.adjoint ? op.resampling.most_readers() : op.resampling.most_taps();
  const bool reduces = op.adjoint || terms > most_unrolled_taps;
  const std::string nth = reduces ? sweep.reduce(terms) : "";
  const auto [at, running] = walk(sweep, result);
  if (running == op.axis) sweep.vectorize(1);
  const std::string how =
      sweep.let(fmt::format("{{Resampling::Rule({}), {}, {}, {}, {:a}}}", static_cast<int>(rule),
                            inputs, outputs, before, factor),
                "Resampling");
  const std::string own = fmt::format("{} + {}", at[op.axis], result.layout.box[op.axis].begin);
  const auto entry = [&](const std::string& index) {
    std::vector<std::string> coordinates = at;
    coordinates[op.axis] = fmt::format("{} - {}", index, held.begin);
    return entry_of(source, coordinates, running);
  };
  const auto weighted = [&](const std::string& index, const std::string& expression) {
    const std::string weight = sweep.let(expression, "T");
    return fmt::format("{} * {}", weight, sweep.read(entry(index), weight + " != 0"));
  };
  Names sum;
  if (op.adjoint) {
    const std::string reader = sweep.let(fmt::format("{}.reader({}, {})", how, own, nth));
    sum = {
        weighted(reader, fmt::format("{0} >= {1} && {0} < {2} ? {3}.weight({3}.taps({0}), {4}) : 0",
                                     reader, held.begin, held.end, how, own))};
  } else {
    const std::string taps = sweep.let(fmt::format("{}.taps({})", how, own), "auto");
    for (Index i = 0; i < (reduces ? 1 : terms); ++i) {
      const std::string input =
          sweep.let(fmt::format("{}.first + {}", taps, reduces ? nth : std::to_string(i)));
      sum.push_back(terms == 1
                        ? sweep.read(entry(input))
                        : weighted(input, fmt::format("{}.weight({}, {})", how, taps, input)));
    }
  }
  sweep.write(entry_of(result, at, running), fmt::format("{}", fmt::join(sum, " + ")),
              reduces ? Sweep::Fold::sum : Sweep::Fold::none);
  Recipe recipe;
  sweep.append_to(recipe);
  return recipe;
}

}  // namespace tilewise::gpu
