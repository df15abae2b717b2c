#include "runtime/executor.hpp"

#include <cstring>

namespace tilewise {
namespace {

Interval gpu_feeds_of(const Program& program, Stage stage) {
  const auto [begin, end] = program.stages()[static_cast<int>(stage)];
  Interval feeds{begin, begin};
  while (feeds.end < end && program.feeds_gpu(program.steps[feeds.end])) ++feeds.end;
  return feeds;
}

/// True if a kernel writes all of a buffer, and reads just its old contents.
bool overwrites(const Program& program, const Step& step, const Tile& written) {
  const auto* compute = std::get_if<steps::Compute>(&step.action);
  if (compute == nullptr || written.layout.bytes() != program.buffers[written.buffer].bytes)
    return false;
  if (!compute->chain) return true;
  bool is_written = false;
  for (const Chain::Link& link : compute->chain->links) {
    for (int tensor = 0; tensor < link.call.tensors(); ++tensor) {
      const auto [kind, index] = link.places[tensor];
      const std::vector<Tile>& tiles = link.call.writes(tensor) ? step.writes : step.reads;
      if (kind == Chain::Place::Kind::scratch || tiles[index].buffer != written.buffer) continue;
      if (is_written) return false;
      is_written = link.call.writes(tensor);
    }
  }
  return true;
}

}  // namespace

void allocate(Runtime& runtime, const Program& program) {
  runtime.arenas(program.arenas);
  for (const Buffer& buffer : program.buffers) {
    if (buffer.variable) runtime.variables.declare(*buffer.variable);
  }
  for (const Step& step : program.steps) {
    for (const Tile& tile : step.writes) {
      if (const auto& variable = program.buffers[tile.buffer].variable)
        runtime.variables.spare(variable->name);
    }
  }
  if (runtime.staging) runtime.staging->reserve(program.staging_bytes());
}

Index send_inputs(Runtime& runtime, const Program& program, Stage stage, const Feeder& feed) {
  const Interval feeds = gpu_feeds_of(program, stage);
  if (feeds.empty()) return 0;
  const std::span feeding = std::span(program.steps).subspan(feeds.begin, feeds.size());
  Index bytes = 0;
  for (const Step& step : feeding) bytes += round_up(bytes_of(step.writes), memory_alignment);
  runtime.staging->reserve(bytes);
  return runtime.staging->send(bytes, [&](std::byte* next) {
    for (const Step& step : feeding) {
      const auto& input = std::get<steps::Feed>(step.action);
      feed(input.name, input.shape, step.writes[0].layout, next);
      next += round_up(bytes_of(step.writes), memory_alignment);
    }
  });
}

Executor::Executor(Runtime& runtime, const Program& program)
    : runtime_(runtime),
      program_(program),
      is_all_on_gpu_(runtime.gpu != nullptr &&
                     std::ranges::none_of(program.buffers, [](const Buffer& buffer) {
                       return buffer.device == Device::cpu && buffer.bytes > 0;
                     })) {
  for (const Device device : all_devices) {
    if (program.frame[device] > 0)
      frame_[device] = runtime.backends[device]->allocate(program.frame[device]);
  }
}

std::set<int> Executor::find_overwritten() {
  std::set<int> overwritten;
  Variables& variables = runtime_.variables;
  for (const Step& step : program_.steps) {
    for (const Tile& tile : step.writes) {
      const auto& variable = program_.buffers[tile.buffer].variable;
      if (!variable || variables.spare(variable->name) == nullptr) continue;
      if (overwritten.contains(tile.buffer) || overwrites(program_, step, tile)) {
        overwritten.insert(tile.buffer);
      } else {
        variables.make_writable(variable->name);
      }
    }
  }
  return overwritten;
}

void Executor::bind() {
  allocate(runtime_, program_);
  std::set<int> overwritten = find_overwritten();
  moving_.clear();
  const PerDevice<std::byte*> arenas = runtime_.arenas(program_.arenas);
  buffers_.clear();
  for (const Buffer& buffer : program_.buffers) {
    const Index frame = program_.frame[buffer.device];
    if (buffer.variable) {
      buffers_.push_back(runtime_.variables.address(buffer.variable->name));
    } else if (buffer.arena_offset < frame) {
      buffers_.push_back(frame_[buffer.device].get() + buffer.arena_offset);
    } else {
      buffers_.push_back(arenas[buffer.device] + (buffer.arena_offset - frame));
    }
  }
  bound_.clear();
  for (const Step& step : program_.steps) {
    Bound& bound = bound_.emplace_back();
    for (const Tile& tile : step.reads) bound.addresses.operands.push_back(address(tile));
    for (const Tile& tile : step.writes) {
      if (overwritten.erase(tile.buffer) > 0) {
        moving_.push_back(program_.buffers[tile.buffer].variable->name);
        buffers_[tile.buffer] = runtime_.variables.spare(moving_.back());
      }
      bound.addresses.results.push_back(address(tile));
    }
    if (const auto* compute = std::get_if<steps::Compute>(&step.action)) {
      bound.addresses.workspace = buffers_[compute->workspace];
    }
    bound.communication = communication_for(step);
  }
  for (const Stage stage : {Stage::forward, Stage::backward}) {
    const int number = static_cast<int>(stage);
    const Interval feeds = gpu_feeds_of(program_, stage);
    stages_[number] = {feeds, {feeds.end, program_.stages()[number].end}};
  }
  find_movable_outputs();
  generation_ = runtime_.generation();
}

void Executor::find_movable_outputs() {
  movable_.clear();
  const Index yield = program_.stages()[0].end;
  std::map<int, int> outputs;
  for (int i = 0; i < count_of(program_.outputs); ++i) {
    const Tile& tile = program_.outputs[i];
    const Buffer& buffer = program_.buffers[tile.buffer];
    const bool is_in_stage = i < program_.outputs_at_yield()
                                 ? buffer.lifetime.end <= yield + 1
                                 : buffer.lifetime.begin > yield || yield == count_of(bound_);
    if (const auto [other, is_first] = outputs.emplace(tile.buffer, i); !is_first) {
      movable_.erase(other->second);
    } else if (is_in_stage && !buffer.variable && buffer.device == Device::cpu &&
               buffer.bytes == tile.layout.bytes()) {
      movable_[i] = {tile.buffer, buffers_[tile.buffer]};
    }
  }
  for (int i = 0; i < count_of(bound_); ++i) {
    const auto note = [&](const std::vector<Tile>& tiles, std::vector<std::byte*>& addresses) {
      for (int j = 0; j < count_of(tiles); ++j) {
        const auto output = outputs.find(tiles[j].buffer);
        if (output == outputs.end() || !movable_.contains(output->second)) continue;
        movable_[output->second].uses.push_back(&addresses[j]);
        if (bound_[i].communication) movable_.erase(output->second);
      }
    };
    note(program_.steps[i].reads, bound_[i].addresses.operands);
    note(program_.steps[i].writes, bound_[i].addresses.results);
  }
}

void Executor::move(const Movable& output, std::byte* memory) {
  std::byte* const old = std::exchange(buffers_[output.buffer], memory);
  for (std::byte** use : output.uses) *use = memory + (*use - old);
}

bool Executor::redirect_output(int index, std::byte* memory) {
  if (memory != nullptr && generation_ != runtime_.generation()) bind();
  const auto output = movable_.find(index);
  if (output == movable_.end()) return false;
  const bool is_fit =
      memory != nullptr && reinterpret_cast<std::uintptr_t>(memory) % memory_alignment == 0;
  move(output->second, is_fit ? memory : output->second.home);
  return is_fit;
}

std::unique_ptr<Communication> Executor::communication_for(const Step& step) const {
  const auto bytes_of = [&](const Tile& tile) {
    return std::span(address(tile), static_cast<std::size_t>(tile.layout.bytes()));
  };
  const auto messages = [&](const std::vector<int>& peers, const std::vector<Tile>& tiles) {
    std::vector<Message> all;
    all.reserve(peers.size());
    for (int i = 0; i < count_of(peers); ++i) all.push_back({peers[i], bytes_of(tiles[i])});
    return all;
  };
  Communicator& communicator =
      program_.device(step) == Device::gpu ? runtime_.gpu->communicator : runtime_.communicator;
  if (const auto* exchange = std::get_if<steps::Exchange>(&step.action)) {
    return communicator.exchange(messages(exchange->send_peers, step.reads),
                                 messages(exchange->receive_peers, step.writes));
  }
  if (const auto* reduce = std::get_if<steps::AllReduce>(&step.action)) {
    const Tile& tile = step.writes[0];
    return communicator.all_reduce(reduce->group, bytes_of(tile), tile.layout.dtype,
                                   reduce->reduction);
  }
  return nullptr;
}

void Executor::take_inputs(Interval gpu_feeds) {
  runtime_.staging->receive([&](const std::byte* next) {
    for (Index i = gpu_feeds.begin; i < gpu_feeds.end; ++i) {
      if (runtime_.poison) poison_at_boundary(i);
      const Tile& tile = program_.steps[i].writes[0];
      runtime_.gpu->driver.copy(gpu::Stream::compute, address(tile), next, tile.layout.bytes());
      next += round_up(tile.layout.bytes(), memory_alignment);
    }
  });
}

void Executor::run(Stage stage, const Feeder& feed, Index ticket) {
  if (generation_ != runtime_.generation()) bind();
  BoundStage& bound = stages_[static_cast<int>(stage)];
  if (program_.has_tensors_on_gpu) {
    run_steps(bound.gpu_feeds, feed);
  } else if (!bound.gpu_feeds.empty()) {
    if (!runtime_.staging->holds(ticket)) send_inputs(runtime_, program_, stage, feed);
    take_inputs(bound.gpu_feeds);
  }
  run_stage(bound, feed);
  for (const std::string& name : std::exchange(moving_, {})) runtime_.variables.use_spare(name);
}

// NCCL needs all ranks to capture together. But an arena or a variable may move on just one, and
// ranks may drop their frames at different times. The barrier also keeps one rank's allocations,
// which may synchronize GPUs, from meeting another's messages.
void Executor::agree_on_capture(BoundStage& bound) const {
  const auto state = static_cast<double>(bound.has_run ? bound.capture : -1);
  std::array extremes = {state, -state};
  runtime_.communicator.combine_all(extremes, Reduction::max);
  if (extremes[0] != -extremes[1]) bound = {bound.gpu_feeds, bound.steps};
}

void Executor::run_stage(BoundStage& bound, const Feeder& feed) {
  const Gpu* gpu = runtime_.gpu;
  const bool may_replay = is_all_on_gpu_ && gpu->allows_replay && runtime_.trace == nullptr &&
                          runtime_.profile == nullptr;
  if (!may_replay) bound = {bound.gpu_feeds, bound.steps};
  if (gpu != nullptr && gpu->is_direct && runtime_.communicator.size() > 1) agree_on_capture(bound);
  if (!std::exchange(bound.has_run, true)) return run_steps(bound.steps, feed);
  if (!bound.replay) {
    bound.replay = gpu->driver.record([&] { run_steps(bound.steps, feed); });
    bound.capture = ++runtime_.captures;
  }
  bound.replay();
}

void Executor::run_steps(Interval range, const Feeder& feed) {
  Trace* const trace = runtime_.trace;
  Profile* const profile = runtime_.profile;
  if (profile != nullptr) profile->note(program_);
  const bool is_timed = trace != nullptr || profile != nullptr;
  for (auto i = static_cast<int>(range.begin); i < range.end; ++i) {
    if (runtime_.poison) poison_at_boundary(i);
    const auto begin = is_timed ? Trace::Clock::now() : Trace::Clock::time_point();
    run_step(i, feed);
    if (is_timed && runtime_.gpu != nullptr) runtime_.gpu->driver.finish();
    if (trace != nullptr) trace->record(program_, i, begin);
    if (profile != nullptr) {
      profile->record(program_, i,
                      std::chrono::duration<double>(Trace::Clock::now() - begin).count());
    }
  }
}

void Executor::run_step(int index, const Feeder& feed) {
  const Step& step = program_.steps[index];
  const Bound& bound = bound_[index];
  if (const auto* compute = std::get_if<steps::Compute>(&step.action)) {
    compute->kernel->run(bound.addresses);
    // A rank that stopped here would leave the others' NCCL calls unmatched.
    if (runtime_.gpu == nullptr || !runtime_.gpu->is_direct) runtime_.communicator.poll();
  } else if (const auto* input = std::get_if<steps::Feed>(&step.action)) {
    feed(input->name, input->shape, step.writes[0].layout, bound.addresses.results[0]);
  } else if (std::holds_alternative<steps::Move>(step.action)) {
    runtime_.gpu->driver.copy_now(bound.addresses.results[0], bound.addresses.operands[0],
                                  bytes_of(step.writes));
  } else if (const auto* wait = std::get_if<steps::Wait>(&step.action)) {
    bound_[wait->start].communication->wait();
  } else {
    bound.communication->start();
  }
}

void Executor::poison_at_boundary(Index step) const {
  for (int i = 0; i < count_of(buffers_); ++i) {
    const Buffer& buffer = program_.buffers[i];
    const bool changes_hands = buffer.lifetime.begin == step || buffer.lifetime.end == step;
    if (buffer.variable || buffer.lifetime.empty() || !changes_hands) continue;
    // All ones is a NaN in every float type.
    if (buffer.device == Device::gpu) {
      runtime_.gpu->driver.fill(buffers_[i], std::byte{0xFF}, buffer.bytes);
    } else {
      std::memset(buffers_[i], 0xFF, buffer.bytes);
    }
  }
}

void Executor::copy_frame(const Execution& source) {
  const auto& other = dynamic_cast<const Executor&>(source);
  std::copy_n(other.frame_.cpu.get(), program_.frame.cpu, frame_.cpu.get());
  if (program_.frame.gpu > 0) {
    runtime_.gpu->driver.copy(gpu::Stream::compute, frame_.gpu.get(), other.frame_.gpu.get(),
                              program_.frame.gpu);
  }
}

void Executor::lend_output_in_place(int index, const OutputSink& use) const {
  use(program_.outputs[index].layout, address(program_.outputs[index]));
}

void Executor::lend_output(int index, const OutputSink& use) const {
  const Tile& tile = program_.outputs[index];
  if (program_.device(tile) == Device::cpu || tile.layout.bytes() == 0)
    return use(tile.layout, address(tile));
  std::vector<std::byte> copy(tile.layout.bytes());
  runtime_.gpu->driver.copy_now(copy.data(), address(tile), tile.layout.bytes());
  use(tile.layout, copy.data());
}

}  // namespace tilewise
