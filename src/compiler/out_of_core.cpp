#include "compiler/out_of_core.hpp"

#include "base/error.hpp"
#include "base/text.hpp"
#include "compiler/interleave.hpp"
#include "compiler/kernel_cache.hpp"
#include "ops/parameter.hpp"

namespace tilewise {
namespace {

using Delivery = OutOfCoreProgram::Delivery;

/// Estimates of what a step and a kernel take, while the program is compiled and afterwards.
constexpr Index step_bytes = 512;
constexpr Index kernel_bytes = 4096;

Graph with_updates_as_outputs(Graph graph, std::vector<Delivery>& targets) {
  for (int i = 0; i < count_of(graph.outputs); ++i) targets.push_back({i});
  graph.gathers_outputs = false;
  graph.output_shardings.clear();
  for (const auto [variable, value] : std::exchange(graph.updates, {})) {
    const int place = graph.yield ? graph.yield->outputs++ : count_of(graph.outputs);
    graph.outputs.insert(graph.outputs.begin() + place, value);
    targets.insert(targets.begin() + place, {-1, op_as<Variable>(graph.producer(variable))->name});
  }
  return graph;
}

CompileOptions with_replicated_variables(CompileOptions options) {
  options.variable_shardings = VariableShardings();
  return options;
}

/// Turns the tiles' programs into steps on one set of buffers.
class TileCollector {
 public:
  TileCollector(const TiledGraph& graph, const Backend& backend) : graph_(graph), cache_(backend) {}

  void add(const Program& program) {
    tile_ = &tiles_.emplace_back();
    own_ = &program;
    buffers_.assign(program.buffers.size(), std::nullopt);
    counts_.clear();
    awaited_.clear();
    for (int i = 0; i < count_of(program.steps); ++i) add_step(i);
    deliver(program.outputs_at_yield(), count_of(program.outputs));
  }

  OutOfCoreProgram finish() && {
    program_.kernels = std::move(cache_.kernels);
    interleave(tiles_, std::move(senders_), program_);
    return std::move(program_);
  }

 private:
  using Action = OutOfCoreProgram::Action;
  using Kind = Action::Kind;

  int new_buffer(Index bytes, int senders = 0) {
    senders_.push_back(senders);
    program_.steps.buffer_bytes.push_back(bytes);
    return count_of(senders_) - 1;
  }

  int variable_number(const Declaration& variable) {
    const auto [entry, is_new] = variables_.emplace(variable.name, count_of(variables_));
    if (is_new) {
      Declaration& whole = program_.variables.emplace_back(variable);
      whole.sharding = Distribution::even(variable.type.shape, Split());
    }
    return entry->second;
  }

  BufferUse use_of(const Tile& tile, bool writes) {
    const Buffer& buffer = own_->buffers[tile.buffer];
    ensure(!writes || !buffer.variable, "a tile writes a variable");
    std::optional<int>& number = buffers_[tile.buffer];
    if (!number)
      number = buffer.variable ? ~variable_number(*buffer.variable) : new_buffer(buffer.bytes);
    return {*number, writes, tile.offset};
  }

  void emit(Action action, const std::vector<BufferUse>& uses) {
    tile_->actions.push_back(action);
    tile_->steps.uses.insert(tile_->steps.uses.end(), uses.begin(), uses.end());
    tile_->steps.end_step();
  }

  /// The buffer of this tile's next message or all-reduce among `members`, which are matched in the
  /// order of starting. A message has the sender, the receiver and -1.
  int shared_buffer(const std::vector<int>& members, Index bytes, int senders) {
    std::vector<int>& all = shared_[members];
    const int number = counts_[&all]++;
    if (number == count_of(all)) all.push_back(new_buffer(bytes, senders));
    return all[number];
  }

  void add_step(int number) {
    const Step& step = own_->steps[number];
    const int rank = count_of(tiles_) - 1;
    if (const auto* compute = std::get_if<steps::Compute>(&step.action)) {
      const int kernel = cache_.add(*compute);
      std::vector<BufferUse> uses;
      for (const Tile& tile : step.reads) uses.push_back(use_of(tile, false));
      for (const Tile& tile : step.writes) uses.push_back(use_of(tile, true));
      uses.push_back({new_buffer(cache_.kernels[kernel]->workspace_bytes()), true});
      emit({Kind::compute, kernel}, uses);
    } else if (const auto* feed = std::get_if<steps::Feed>(&step.action)) {
      emit({Kind::feed, count_of(program_.feeds)}, {use_of(step.writes[0], true)});
      program_.feeds.emplace_back(*feed, step.writes[0].layout);
    } else if (const auto* exchange = std::get_if<steps::Exchange>(&step.action)) {
      for (int i = 0; const int peer : exchange->send_peers) {
        const Tile& tile = step.reads[i++];
        const int message = shared_buffer({rank, peer, -1}, tile.layout.bytes(), 1);
        emit({Kind::copy, 0, tile.layout.bytes()}, {use_of(tile, false), {message, true}});
      }
      for (int i = 0; const int peer : exchange->receive_peers)
        awaited_[number].push_back(
            shared_buffer({peer, rank, -1}, step.writes[i++].layout.bytes(), 1));
    } else if (const auto* reduce = std::get_if<steps::AllReduce>(&step.action)) {
      const Tile& tile = step.writes[0];
      const int total = shared_buffer(reduce->group, tile.layout.bytes(), count_of(reduce->group));
      emit({Kind::reduce, count_of(program_.reductions), tile.layout.bytes()},
           {use_of(tile, false), {total, true}});
      program_.reductions.emplace_back(tile.layout.dtype, reduce->reduction);
      awaited_[number] = {total};
      // The total replaces all of the terms, so their buffer ends here.
      buffers_[tile.buffer].reset();
    } else if (const auto* wait = std::get_if<steps::Wait>(&step.action)) {
      for (int i = 0; const int source : awaited_[wait->start]) {
        const Tile& tile = step.writes[i++];
        emit({Kind::copy, 0, tile.layout.bytes()}, {{source, false}, use_of(tile, true)});
      }
    } else {
      ensure(std::holds_alternative<steps::Yield>(step.action), "a tile uses a GPU");
      deliver(0, count_of(step.reads));
      emit({Kind::yield}, {});
    }
  }

  void deliver(int begin, int end) {
    for (int i = begin; i < end; ++i) {
      const Tile& tile = own_->outputs[i];
      if (volume(tile.layout.box) == 0 || !delivered_.emplace(i, corner_of(tile.layout.box)).second)
        continue;
      emit({Kind::deliver, count_of(program_.deliveries)}, {use_of(tile, false)});
      program_.deliveries.emplace_back(graph_.targets[i]).layout = tile.layout;
    }
  }

  const TiledGraph& graph_;
  KernelCache cache_;
  OutOfCoreProgram program_;
  std::vector<TileSteps> tiles_;
  std::vector<int> senders_;
  std::map<std::string, int> variables_;
  std::map<std::vector<int>, std::vector<int>> shared_;
  std::set<std::pair<int, Position>> delivered_;
  // Of the tile that is being added.
  TileSteps* tile_ = nullptr;
  const Program* own_ = nullptr;
  std::vector<std::optional<int>> buffers_;
  std::map<const std::vector<int>*, int> counts_;
  /// By the step that started them.
  std::map<int, std::vector<int>> awaited_;
};

}  // namespace

Index OutOfCoreProgram::own_bytes() const {
  return steps.size() * step_bytes + std::ssize(kernels) * kernel_bytes;
}

TiledGraph::TiledGraph(Graph graph, const Backends& backends, CompileOptions options)
    : split(prepare(with_updates_as_outputs(std::move(graph), targets), backends,
                    with_replicated_variables(std::move(options)))) {
  // The first tile delivers all of what every tile has, so the others need not compute it.
  Graph& own = split.graph;
  for (int i = 0; i < count_of(own.outputs); ++i) {
    if (split.partition.owned[own.outputs[i]].copies() == own.ranks())
      own.output_shardings[i] = {{.sample = own.ranks()}};
  }
}

Index largest_step_bytes(const Program& program) {
  Index largest = 0;
  for (const Step& step : program.steps) {
    if (std::holds_alternative<steps::Yield>(step.action)) continue;
    std::set<int> buffers;
    for (const Tile& tile : joined(step.reads, step.writes)) buffers.insert(tile.buffer);
    const auto* compute = std::get_if<steps::Compute>(&step.action);
    if (compute != nullptr && compute->kernel) buffers.insert(compute->workspace);
    Index bytes = 0;
    for (const int number : buffers) {
      const Buffer& buffer = program.buffers[number];
      if (!buffer.variable) bytes += round_up(buffer.bytes + 1, memory_alignment);
    }
    const bool has_total = std::holds_alternative<steps::AllReduce>(step.action);
    largest = std::max(largest, has_total ? 2 * bytes : bytes);
  }
  return largest;
}

Index bytes_per_tile(const Program& program) {
  Index count = 0;
  for (const Step& step : program.steps) {
    const auto* exchange = std::get_if<steps::Exchange>(&step.action);
    count += exchange == nullptr ? 1 : std::ssize(step.reads) + std::ssize(step.writes);
  }
  return count * step_bytes;
}

OutOfCoreProgram compile_out_of_core(const TiledGraph& graph, const Backends& backends,
                                     Index arena_bytes) {
  const Graph& whole = graph.split.graph;
  TileCollector collector(graph, *backends.cpu);
  for (int tile = 0; tile < whole.ranks(); ++tile)
    collector.add(schedule_steps(graph.split, backends, tile));
  OutOfCoreProgram program = std::move(collector).finish();
  for (int i = 0; i < count_of(whole.outputs); ++i) {
    if (graph.targets[i].variable.empty()) program.outputs.push_back(whole.type(whole.outputs[i]));
  }
  std::optional<Paging> paging = plan_paging(program.steps, arena_bytes, program.yield);
  if (!paging)
    reject(
        "a step of one of {} tiles needs more than the {} that the memory limit leaves. Raise it.",
        whole.ranks(), format_bytes(arena_bytes));
  program.paging = std::move(*paging);
  return program;
}

}  // namespace tilewise
