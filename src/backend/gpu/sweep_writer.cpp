#include "backend/gpu/sweep_writer.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include <fmt/ranges.h>

#include "backend/gpu/text.hpp"

namespace tilewise::gpu {
namespace {

constexpr Index warp = 32;
/// More entries for each thread would take too many registers.
constexpr Index longest_vector = 8;
/// A thread sums this many iterations in the compute type before accumulating in double.
constexpr Index unrolled = 4;
/// Sums of no more terms than this need no double.
constexpr Index short_sum = 32;

std::string_view fold_name(Sweep::Fold fold) {
  return fold == Sweep::Fold::max || fold == Sweep::Fold::first_max ? "Greatest" : "Sum";
}

bool is_moment(Sweep::Fold fold) {
  return fold == Sweep::Fold::moment1 || fold == Sweep::Fold::moment2;
}

std::string for_each_of(Index count, const std::string& body) {
  return fmt::format("#pragma unroll\nfor (int v = 0; v < {}; ++v) {{\n{}}}\n", count, body);
}

}  // namespace

SweepWriter::SweepWriter(const Sweep& sweep)
    : sweep_(sweep),
      reduces_rows_(!sweep.loops_.empty() && sweep.loops_.back().is_reduced),
      vector_(choose_vector()) {
  for (const auto& [name, extent, is_reduced] : sweep.loops_) {
    Loops& loops = is_reduced ? reduced_ : kept_;
    loops.names.push_back(name);
    loops.extents.push_back(extent);
  }
  if (vector_ > 1) {
    Loops& innermost = reduces_rows_ ? reduced_ : kept_;
    innermost.vector = vector_;
    innermost.extents.back() /= vector_;
  }
  lanes_ = choose_lanes();
}

/// Enough entries for 16 bytes of the narrowest tensor that is contiguous in the vector loop.
Index SweepWriter::choose_vector() const {
  Index most = sweep_.least_vector_;
  const auto consider = [&](const Sweep::Place& place) {
    if (std::ranges::any_of(place.terms, [](auto& term) { return term.runs && term.stride == 1; }))
      most = std::max(most, std::min(16 / size_of(place.view.layout.dtype), longest_vector));
  };
  for (const Sweep::Input& input : sweep_.inputs_) consider(input.place);
  for (const Sweep::Output& output : sweep_.outputs_) consider(output.place);
  return std::gcd(most, sweep_.granule_);
}

Index SweepWriter::choose_lanes() const {
  const Index trips = reduced_.trips();
  if (std::ranges::count(sweep_.outputs_, Fold::first_max, &Sweep::Output::fold) > 0) return 1;
  const auto up_to_a_warp = [](Index count) {
    return static_cast<Index>(std::bit_ceil(static_cast<std::size_t>(std::min(count, warp))));
  };
  // A warp's reads should be coalesced.
  Index lanes = reduces_rows_ ? up_to_a_warp(trips) : 1;
  const Index most = reduces_rows_ ? block_threads : block_threads / up_to_a_warp(kept_.trips());
  while (lanes < most && unrolled * lanes < trips &&
         kept_.trips() * lanes < sweep_.settings_.busy_threads) {
    lanes *= 2;
  }
  return lanes;
}

Index SweepWriter::useful_parts() const {
  if (std::ranges::count(sweep_.outputs_, Fold::first_max, &Sweep::Output::fold) > 0) return 1;
  const Index wanted = sweep_.settings_.busy_threads / (item_blocks() * block_threads);
  return std::max<Index>(std::min(wanted, reduced_.trips() / (lanes_ * 2 * unrolled)), 1);
}

std::string SweepWriter::access(std::string_view verb, const std::string& numbers,
                                const Sweep::Place& place, int address, Index count) const {
  std::vector<std::string> terms = {"I(0)"};
  Strides others;
  Index step = 0;
  for (const auto& [index, stride, runs] : place.terms) {
    if (stride == 0) continue;
    terms.push_back(fmt::format("I({}) * {}", index, stride));
    runs ? void(step = stride) : others.push_back(stride);
  }
  const DType dtype = place.view.layout.dtype;
  const bool is_packed =
      step == 1 && pack_size(dtype, count, place.view.misalignment, others) == count;
  return fmt::format("{}<{}, {}>({}, p{}, {});\n", verb, type_name(dtype),
                     is_packed ? "packed" : std::to_string(step), numbers, address,
                     fmt::join(terms.begin() + (terms.size() > 1 ? 1 : 0), terms.end(), " + "));
}

std::string SweepWriter::loads(bool invariant) const {
  std::string code;
  for (int i = 0; i < count_of(sweep_.inputs_); ++i) {
    const auto& [place, condition, otherwise] = sweep_.inputs_[i];
    const bool is_invariant =
        condition.empty() && std::ranges::all_of(place.terms, [&](const Sweep::Term& term) {
          return term.stride == 0 || std::ranges::count(kept_.names, term.index) > 0;
        });
    if (is_invariant != invariant) continue;
    const std::string name = fmt::format("x{}", i);
    const std::string load = access("load", name, place, i, vector_);
    code += fmt::format("T {}[{}];\n", name, vector_);
    code += condition.empty()
                ? load
                : fmt::format("if ({}) {}else fill({}, {});\n", condition, load, name, otherwise);
  }
  return code;
}

/// All loads come before all stores, since a result may alias an operand.
std::string SweepWriter::iteration() const {
  std::string before = sweep_.lets_ + loads(false);
  std::string each = sweep_.computations_;
  std::string after;
  const std::string_view own = reduces_rows_ ? "0" : "v";
  for (int i = 0; i < count_of(sweep_.outputs_); ++i) {
    const auto& [place, value, fold, divisor] = sweep_.outputs_[i];
    if (fold == Fold::none) {
      before += fmt::format(
          "{} y{}[{}];\n",
          place.view.layout.dtype == DType::f64 && is_floating(sweep_.dtype_) ? "double" : "T", i,
          vector_);
      each += fmt::format("y{}[v] = {};\n", i, value);
      after += access("store", fmt::format("y{}", i), place, count_of(sweep_.inputs_) + i, vector_);
    } else if (fold == Fold::first_max) {
      each += fmt::format(
          "if ({1} > best{0}[v] || (total{0}[v] < 0 && {1} == {1})) {{\n"
          "best{0}[v] = {1};\ntotal{0}[v] = trip;\n}}\n",
          i, value);
    } else if (is_moment(fold)) {
      each += fmt::format("some{}[{}].add({});\n", i, own, value);
    } else {
      each += fmt::format("some{0}[{1}] = {2}::of(some{0}[{1}], T({3}));\n", i, own,
                          fold_name(fold), value);
    }
  }
  return before + for_each_of(vector_, each) + after;
}

std::string SweepWriter::reduction(Index parts) const {
  std::string before;
  std::string after;
  Index longest = unrolled;
  for (int i = 0; i < count_of(sweep_.outputs_); ++i) {
    const Fold fold = sweep_.outputs_[i].fold;
    if (is_moment(fold)) {
      before += fmt::format("ShiftedSums some{}[{}];\n", i, kept_.vector);
      after +=
          fmt::format("total{0}[v] += some{0}[v].moment{1}();\n", i, fold == Fold::moment1 ? 1 : 2);
      longest = 2 * unrolled;
    }
    if (fold != Fold::sum && fold != Fold::max) continue;
    before += fmt::format("T some{0}[{1}];\nfill(some{0}, {2}::identity());\n", i, kept_.vector,
                          fold_name(fold));
    after += fmt::format("total{0}[v] = {1}::of(total{0}[v], Total{0}(some{0}[v]));\n", i,
                         fold_name(fold));
  }
  const Index step = parts * lanes_;
  const Index trips = reduced_.trips();
  // Every thread has this many iterations, so they need no test, and their loads can overlap.
  const Index whole = trips / step;
  const Index at_once = std::clamp<Index>(whole, 1, longest);
  const Index groups = whole / at_once;
  const std::string body =
      unravel("trip", reduced_.names, reduced_.extents, reduced_.vector) + iteration();
  const auto group = [&](const std::string& loop) {
    return fmt::format("{{\n{}{} {{\n{}}}\n{}}}\n", before, loop, body,
                       for_each_of(kept_.vector, after));
  };
  const std::string start = fmt::format("part * {} + lane", lanes_);
  std::string code;
  if (groups > 0) {
    code += fmt::format("{}for (U batch = 0; batch < {}; ++batch) ",
                        groups > 1 ? "#pragma unroll 1\n" : "", groups);
    code += group(fmt::format(
        "#pragma unroll\nfor (U nth = 0, trip = {} + batch * {}; nth < {}; ++nth, trip += {})",
        start, at_once * step, at_once, step));
  }
  if (const Index done = groups * at_once * step; done < trips) {
    code += group(fmt::format("#pragma unroll 1\nfor (U trip = {} + {}; trip < {}; trip += {})",
                              start, done, trips, step));
  }
  return code;
}

std::string SweepWriter::finish(int output) const {
  const auto& [place, value, fold, divisor] = sweep_.outputs_[output];
  std::string each;
  if (lanes_ > 1) {
    each += fmt::format("total{0}[v] = across_lanes<{1}, {2}, {3}>(total{0}[v], pool);\n", output,
                        fold_name(fold), lanes_, reduces_rows_ ? 1 : block_threads / lanes_);
  }
  if (!divisor.empty()) each += fmt::format("if (is_active) total{}[v] /= {};\n", output, divisor);
  return for_each_of(kept_.vector, each) + "if (is_active && lane == 0) " +
         access("store", fmt::format("total{}", output), place, count_of(sweep_.inputs_) + output,
                kept_.vector);
}

Action SweepWriter::action(Index parts) const {
  const Index items = block_threads / lanes_;
  const Index trips = reduced_.trips() * reduced_.vector;
  const bool is_large =
      std::max({sweep_.largest_, kept_.trips() * vector_, trips}) >= sweep_.settings_.large_entries;
  std::string code = fmt::format("using T = {};\nusing I = {};\nusing U = unsigned {};\n",
                                 type_name(sweep_.dtype_), is_large ? "long long" : "int",
                                 is_large ? "long long" : "int");
  code += fmt::format("const U item = U({}) * {} + threadIdx.x {} {};\n",
                      parts > 1 ? fmt::format("block % {}", item_blocks()) : "block", items,
                      reduces_rows_ ? '/' : '%', reduces_rows_ ? lanes_ : items);
  code += fmt::format("const bool is_active = item < {};\n", kept_.trips());
  code += unravel("item", kept_.names, kept_.extents, kept_.vector);
  Action action;
  for (const Sweep::Input& input : sweep_.inputs_)
    action.addresses.push_back(input.place.view.address);
  const bool sums_in_double = trips > short_sum && is_floating(sweep_.dtype_);
  std::string ending;
  for (int i = 0; i < count_of(sweep_.outputs_); ++i) {
    action.addresses.push_back(sweep_.outputs_[i].place.view.address);
    const Fold fold = sweep_.outputs_[i].fold;
    if (fold == Fold::none) continue;
    const bool is_place = fold == Fold::first_max;
    code += fmt::format(
        "using Total{0} = {1};\nTotal{0} total{0}[{2}];\nfill(total{0}, {3});\n", i,
        is_place ? "I"
                 : (is_moment(fold) || (fold == Fold::sum && sums_in_double) ? "double" : "T"),
        kept_.vector, is_place ? "-1" : fmt::format("{}::identity()", fold_name(fold)));
    if (is_place) code += fmt::format("T best{0}[{1}];\nfill(best{0}, -HUGE_VAL);\n", i, vector_);
    ending += finish(i);
  }
  if (!ending.empty()) {
    code += fmt::format("const U lane = threadIdx.x {} {};\nconst U part = block / {};\n",
                        reduces_rows_ ? '%' : '/', reduces_rows_ ? lanes_ : items, item_blocks());
  }
  code += fmt::format("if (is_active) {{\n{}{}}}\n{}", loads(true),
                      ending.empty() ? iteration() : reduction(parts), ending);
  const bool crosses_warps = lanes_ > (reduces_rows_ ? warp : 1);
  action.work = Routine{code, item_blocks() * parts, crosses_warps ? reduction_bytes : 0};
  return action;
}

}  // namespace tilewise::gpu
