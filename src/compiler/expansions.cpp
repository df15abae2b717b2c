#include "compiler/expansions.hpp"

#include <algorithm>

namespace tilewise {
namespace {

/// The most steps after an expansion that may be grouped with it.
constexpr int horizon = 24;

bool computes(const Step& step) { return std::holds_alternative<steps::Compute>(step.action); }

bool accumulates(const Step& step) {
  const auto* exchange = std::get_if<steps::Exchange>(&step.action);
  return exchange != nullptr && exchange->accumulates;
}

bool meet(const std::vector<Tile>& some, const std::vector<Tile>& others) {
  return std::ranges::find_first_of(some, others, {}, &Tile::buffer, &Tile::buffer) != some.end();
}

bool must_follow(const Step& later, const Step& earlier) {
  return std::holds_alternative<steps::Yield>(later.action) || meet(earlier.writes, later.reads) ||
         meet(earlier.writes, later.writes) || meet(earlier.reads, later.writes);
}

/// Moves each expansion to just before its first reader, if that is a kernel.
void sink(Program& program) {
  const std::vector<Step>& all = program.steps;
  std::vector<int> keys;
  for (auto step = all.begin(); step != all.end(); ++step) {
    keys.push_back(2 * count_of(keys));
    // A rank that only receives terms would otherwise wait for its peer's kernel before its own.
    if (!is_expansion(*step) || (step + 1 != all.end() && accumulates(step[1]))) continue;
    const auto next = std::find_if(step + 1, all.end(),
                                   [&](const Step& later) { return must_follow(later, *step); });
    if (next != all.end() && computes(*next) && meet(step->writes, next->reads)) {
      keys.back() = 2 * static_cast<int>(next - all.begin()) - 1;
    }
  }
  std::vector<int> order = axis_range(0, count_of(all));
  std::ranges::stable_sort(order, {}, [&](int step) { return keys[step]; });
  program.select_steps(order);
}

/// Appends the expansion at `first` and the steps up to the last that reads a tensor as large as
/// its result from it. Those that do not depend on it come first, other expansions aside.
void append_cleared(const std::vector<Step>& all, int first, std::vector<int>& order) {
  std::vector<Tile> large = all[first].writes;
  Step group = all[first];
  std::vector<int> members = {first};
  int last = first;
  for (int i = first + 1; i < std::min(first + horizon, count_of(all)); ++i) {
    const Step& step = all[i];
    if (!computes(step) && !std::holds_alternative<steps::Feed>(step.action)) break;
    if (!must_follow(step, group) && !is_expansion(step)) continue;
    members.push_back(i);
    group.reads = joined(std::move(group.reads), step.reads);
    group.writes = joined(std::move(group.writes), step.writes);
    if (!meet(step.reads, large)) continue;
    last = i;
    std::ranges::copy_if(step.writes, std::back_inserter(large), [&](const Tile& tile) {
      return tile.layout.bytes() >= all[first].writes[0].layout.bytes();
    });
  }
  std::vector<int> steps = axis_range(first, last + 1);
  std::ranges::stable_partition(steps,
                                [&](int i) { return !std::ranges::binary_search(members, i); });
  order = joined(std::move(order), steps);
}

}  // namespace

bool is_expansion(const Step& step) {
  return computes(step) && std::get<steps::Compute>(step.action).call.device == Device::cpu &&
         bytes_of(step.writes) >= std::max(2 * bytes_of(step.reads), Index{1} << 20);
}

void gather_expansions(Program& program) {
  sink(program);
  std::vector<int> order;
  while (order.size() < program.steps.size()) {
    const int next = count_of(order);
    is_expansion(program.steps[next]) ? append_cleared(program.steps, next, order)
                                      : order.push_back(next);
  }
  program.select_steps(order);
}

}  // namespace tilewise
