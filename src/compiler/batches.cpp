#include "compiler/batches.hpp"

#include <algorithm>
#include <map>

#include "compiler/reuse.hpp"

namespace tilewise {
namespace {

/// A launch's parameters hold about this many addresses.
constexpr int most_tensors = 256;
constexpr Index small_bytes = Index{256} << 10;

/// Sorts steps into dependency levels: each depends only on earlier levels.
std::vector<Axes> levels_of(const Program& program, const Axes& steps) {
  // For each buffer, the last level that writes it and the last that reads it.
  std::map<int, int> written;
  std::map<int, int> read;
  std::vector<Axes> levels;
  for (const int index : steps) {
    const Step& step = program.steps[index];
    int level = 0;
    for (const Tile& tile : step.reads) level = std::max(level, written[tile.buffer]);
    for (const Tile& tile : step.writes)
      level = std::max({level, written[tile.buffer], read[tile.buffer]});
    for (const Tile& tile : step.reads) read[tile.buffer] = std::max(read[tile.buffer], level + 1);
    for (const Tile& tile : step.writes) written[tile.buffer] = level + 1;
    levels.resize(std::max(count_of(levels), level + 1));
    levels[level].push_back(index);
  }
  return levels;
}

Step as_batch(const std::vector<Step>& members) {
  Chain chain;
  steps::Compute compute{std::get<steps::Compute>(members[0].action).call};
  Step batch{compute, {}, {}, members[0].cause};
  for (const Step& step : members) {
    const Call& call = std::get<steps::Compute>(step.action).call;
    Chain::Link& link = chain.links.emplace_back(call, call.op->signature(call.types));
    for (const auto side : {&Step::reads, &Step::writes}) {
      for (const Tile& tile : step.*side) {
        link.places.push_back({.index = count_of(batch.*side)});
        (batch.*side).push_back(tile);
      }
    }
    compute.causes.push_back(step.cause);
  }
  compute.chain = std::make_shared<Chain>(std::move(chain));
  batch.action = std::move(compute);
  return batch;
}

/// Appends a level's steps to `order`. A batch takes the place of its first member.
void append_level(Program& program, const Backend& backend, const Axes& level, Axes& order) {
  std::vector<Axes> batches;
  int tensors = most_tensors;
  for (const int index : level) {
    const Step alone = as_batch({program.steps[index]});
    const auto& compute = std::get<steps::Compute>(alone.action);
    if (!backend.can_run(*compute.chain)) {
      order.push_back(index);
      continue;
    }
    tensors += compute.call.tensors();
    if (tensors > most_tensors) {
      batches.emplace_back();
      tensors = compute.call.tensors();
    }
    batches.back().push_back(index);
  }
  for (const Axes& members : batches) {
    if (members.size() > 1) program.steps[members[0]] = as_batch(select(program.steps, members));
    order.push_back(members[0]);
  }
}

void form_batches(Program& program, const Backend& backend, bool (*is_wanted)(const Step&)) {
  Axes order;
  Axes waiting;
  const auto flush = [&] {
    for (const Axes& level : levels_of(program, std::exchange(waiting, {})))
      append_level(program, backend, level, order);
  };
  for (int i = 0; i < count_of(program.steps); ++i) {
    const auto* compute = std::get_if<steps::Compute>(&program.steps[i].action);
    const bool can_wait = compute != nullptr && compute->call.device == Device::gpu &&
                          !compute->chain && is_wanted(program.steps[i]);
    if (!can_wait) flush();
    (can_wait ? waiting : order).push_back(i);
  }
  flush();
  program.select_steps(order);
  measure_lifetimes(program);
}

}  // namespace

void feed_gpu_first(Program& program) {
  Axes order = axis_range(0, count_of(program.steps));
  for (const auto [begin, end] : program.stages()) {
    std::stable_partition(order.begin() + begin, order.begin() + end,
                          [&](int i) { return program.feeds_gpu(program.steps[i]); });
  }
  program.select_steps(order);
}

void batch_updates(Program& program, const Backend& gpu) {
  form_batches(program, gpu, [](const Step& step) { return step.cause.phase == Phase::update; });
}

void batch_small_kernels(Program& program, const Backend& gpu) {
  form_batches(program, gpu, [](const Step& step) {
    return bytes_of(step.reads) + bytes_of(step.writes) <= small_bytes;
  });
}

}  // namespace tilewise
