#include "compiler/interleave.hpp"

#include <list>

#include "base/error.hpp"

namespace tilewise {
namespace {

using TileAction = OutOfCoreProgram::Action;

struct StepOfTile {
  int tile;
  int step;
};

std::vector<StepOfTile> order_of_steps(const std::vector<TileSteps>& tiles,
                                       const OutOfCoreProgram& program, std::vector<int>& senders) {
  std::vector<int> next(tiles.size(), 0);
  const auto can_go_on = [&](int tile) {
    const auto& [actions, steps] = tiles[tile];
    return next[tile] < count_of(actions) && actions[next[tile]].kind != TileAction::Kind::yield &&
           std::ranges::none_of(
               steps.uses_of(next[tile]),
               [&](const BufferUse& use) {
                 return !use.writes && use.buffer >= 0 && senders[use.buffer] > 0;
               });
  };
  const Axes all = axis_range(0, count_of(tiles));
  std::list<int> recent(all.begin(), all.end());
  std::vector<StepOfTile> order;
  while (true) {
    // Every tile must have read a variable before it changes.
    std::vector<StepOfTile> updates;
    for (auto found = recent.begin();
         (found = std::ranges::find_if(recent, can_go_on)) != recent.end();) {
      recent.splice(recent.begin(), recent, found);
      for (const int tile = recent.front(); can_go_on(tile); ++next[tile]) {
        const TileAction& action = tiles[tile].actions[next[tile]];
        const bool is_update = action.kind == TileAction::Kind::deliver &&
                               !program.deliveries[action.index].variable.empty();
        (is_update ? updates : order).push_back({tile, next[tile]});
        for (const BufferUse& use : tiles[tile].steps.uses_of(next[tile])) {
          if (use.writes && senders[use.buffer] > 0) --senders[use.buffer];
        }
      }
    }
    order = joined(std::move(order), updates);
    if (std::ranges::all_of(all, [&](int i) { return next[i] == count_of(tiles[i].actions); }))
      return order;
    order.push_back({0, next[0]});
    for (const int tile : all) {
      ensure(next[tile] < count_of(tiles[tile].actions) &&
                 tiles[tile].actions[next[tile]].kind == TileAction::Kind::yield,
             "tiles wait for each other");
      ++next[tile];
    }
  }
}

}  // namespace

void interleave(const std::vector<TileSteps>& tiles, std::vector<int> senders,
                OutOfCoreProgram& program) {
  using enum TileAction::Kind;
  const std::vector<StepOfTile> order = order_of_steps(tiles, program, senders);
  std::vector<bool> is_read(senders.size(), false);
  std::vector<bool> is_needed(order.size(), false);
  for (Index i = std::ssize(order) - 1; i >= 0; --i) {
    const auto [tile, step] = order[i];
    const std::span uses = tiles[tile].steps.uses_of(step);
    const TileAction::Kind kind = tiles[tile].actions[step].kind;
    is_needed[i] =
        kind == deliver || kind == yield || std::ranges::any_of(uses, [&](const BufferUse& use) {
          return use.writes && is_read[use.buffer];
        });
    for (const BufferUse& use : uses) {
      if (is_needed[i] && !use.writes && use.buffer >= 0) is_read[use.buffer] = true;
    }
  }
  std::vector<bool> has_terms(senders.size(), false);
  for (Index i = 0; i < std::ssize(order); ++i) {
    if (!is_needed[i]) continue;
    const auto [tile, step] = order[i];
    const std::span uses = tiles[tile].steps.uses_of(step);
    TileAction& action = program.actions.emplace_back(tiles[tile].actions[step]);
    if (action.kind == reduce && !has_terms[uses[1].buffer]) {
      has_terms[uses[1].buffer] = true;
      action.kind = copy;
    }
    program.steps.uses.insert(program.steps.uses.end(), uses.begin(), uses.end());
    program.steps.end_step();
  }
  program.yield =
      std::ranges::find(program.actions, yield, &TileAction::kind) - program.actions.begin();
}

}  // namespace tilewise
