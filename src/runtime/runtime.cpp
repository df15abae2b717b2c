#include "runtime/runtime.hpp"

#include <cstring>

#include "base/error.hpp"

namespace tilewise {

Runtime::Runtime(const Backends& devices, Communicator& ranks, const Gpu* card)
    : backends(devices),
      communicator(ranks),
      gpu(card),
      inbox(card == nullptr ? nullptr : std::make_unique<Inbox>(card->driver)),
      variables(devices, card == nullptr ? nullptr : &card->driver, ranks.rank()) {}

PerDevice<std::byte*> Runtime::arenas(const PerDevice<Index>& bytes) {
  for (const Device device : all_devices) {
    if (backends[device] == nullptr || (arenas_[device] && bytes[device] <= arena_bytes_[device]))
      continue;
    arenas_[device].reset();
    arenas_[device] = backends[device]->allocate(bytes[device]);
    arena_bytes_[device] = bytes[device];
  }
  return {arenas_.cpu.get(), arenas_.gpu.get()};
}

Index Runtime::bytes() const {
  return arena_bytes_.cpu + arena_bytes_.gpu + (inbox ? inbox->bytes() : 0) + variables.bytes();
}

std::vector<double> Runtime::read(const std::string& name, Interval range) {
  // A failure of the GPU should show here, and not leave the other ranks waiting for this one.
  if (gpu != nullptr) gpu->driver.finish();
  std::vector<double> values = variables.share(name, range);
  communicator.combine_all(values, Reduction::sum);
  return values;
}

Array Runtime::read(const std::string& name) {
  const Shape& shape = variables.shape(name);
  return {shape, read(name, {0, entries(shape)})};
}

Plan::Plan(Runtime& runtime, Graph graph, const CompileOptions& options) : runtime_(runtime) {
  ensure(graph.ranks() == runtime.communicator.size(), "the mesh does not match the ranks");
  program_ = compile(prepare(std::move(graph), runtime.backends, options), runtime.backends,
                     runtime.communicator.rank());
  runtime.arenas(program_.arenas);
  for (const Buffer& buffer : program_.buffers) {
    buffers_.push_back(buffer.variable ? runtime.variables.declare(*buffer.variable) : nullptr);
  }
  if (runtime.gpu == nullptr) return;
  runtime.backends.gpu->load(program_.kernels(Device::gpu));
  inbox_bytes_ = program_.inbox_bytes();
  runtime.inbox->reserve(inbox_bytes_);
  is_all_on_gpu_ = std::ranges::none_of(program_.buffers, [](const Buffer& buffer) {
    return buffer.device == Device::cpu && buffer.bytes > 0;
  });
  for (const Step& step : program_.steps) gpu_feeds_ += program_.feeds_gpu(step) ? 1 : 0;
}

void Plan::bind() {
  replay_ = nullptr;
  has_run_ = false;
  for (int i = 0; i < count_of(buffers_); ++i) {
    const Buffer& buffer = program_.buffers[i];
    if (!buffer.variable) buffers_[i] = arenas_[buffer.device] + buffer.arena_offset;
  }
  bound_.clear();
  for (const Step& step : program_.steps) {
    Bound& bound = bound_.emplace_back();
    for (const Tile& tile : step.reads) bound.addresses.operands.push_back(address(tile));
    for (const Tile& tile : step.writes) bound.addresses.results.push_back(address(tile));
    if (const auto* compute = std::get_if<steps::Compute>(&step.action)) {
      bound.addresses.workspace = buffers_[compute->workspace];
    }
    bound.communication = communication_for(step);
  }
}

std::unique_ptr<Communication> Plan::communication_for(const Step& step) const {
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

Index Plan::read_ahead(const Feeder& feed) {
  if (gpu_feeds_ == 0) return 0;
  return runtime_.inbox->send(inbox_bytes_, [&](std::byte* next) {
    for (const Step& step : std::span(program_.steps).first(gpu_feeds_)) {
      const auto& input = std::get<steps::Feed>(step.action);
      feed(input.name, input.shape, step.writes[0].layout, next);
      next += round_up(bytes_of(step.writes), memory_alignment);
    }
  });
}

void Plan::take_inputs() {
  runtime_.inbox->receive([&](const std::byte* next) {
    for (int i = 0; i < gpu_feeds_; ++i) {
      if (runtime_.poison) poison_at_boundary(i);
      const Tile& tile = program_.steps[i].writes[0];
      runtime_.gpu->driver.copy(gpu::Stream::compute, address(tile), next, tile.layout.bytes());
      next += round_up(tile.layout.bytes(), memory_alignment);
    }
  });
}

void Plan::run(const Feeder& feed, Index ticket) {
  if (const auto arenas = runtime_.arenas(program_.arenas); arenas != arenas_) {
    arenas_ = arenas;
    bind();
  }
  if (gpu_feeds_ > 0) {
    if (!runtime_.inbox->holds(ticket)) read_ahead(feed);
    take_inputs();
  }
  const bool is_timed = runtime_.trace != nullptr || runtime_.profile != nullptr;
  if (!is_all_on_gpu_ || !runtime_.gpu->allows_replay || is_timed ||
      !std::exchange(has_run_, true)) {
    run_steps(feed);
    return;
  }
  if (!replay_) replay_ = runtime_.gpu->driver.record([&] { run_steps(feed); });
  replay_();
}

void Plan::run_steps(const Feeder& feed) {
  Trace* const trace = runtime_.trace;
  Profile* const profile = runtime_.profile;
  if (profile != nullptr) profile->note(program_);
  const bool is_timed = trace != nullptr || profile != nullptr;
  for (int i = gpu_feeds_; i < count_of(bound_); ++i) {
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

void Plan::run_step(int index, const Feeder& feed) {
  const Step& step = program_.steps[index];
  const Bound& bound = bound_[index];
  if (const auto* compute = std::get_if<steps::Compute>(&step.action)) {
    compute->kernel->run(bound.addresses);
    runtime_.communicator.poll();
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

void Plan::poison_at_boundary(Index step) const {
  for (int i = 0; i < count_of(buffers_); ++i) {
    const Buffer& buffer = program_.buffers[i];
    const bool changes_hands = buffer.lifetime.begin == step || buffer.lifetime.end == step;
    if (buffer.variable || buffer.lifetime.empty() || !changes_hands) continue;
    // All ones is a NaN in every type.
    if (buffer.device == Device::gpu) {
      runtime_.gpu->driver.fill(buffers_[i], std::byte{0xFF}, buffer.bytes);
    } else {
      std::memset(buffers_[i], 0xFF, buffer.bytes);
    }
  }
}

Array Plan::output(int index) const {
  Array array;
  lend_output(index, [&](const Layout& layout, const std::byte* data) {
    array = to_array(data, {layout.dtype, layout.shape()});
  });
  return array;
}

void Plan::lend_output(int index,
                       const std::function<void(const Layout&, const std::byte*)>& use) const {
  const Tile& tile = program_.outputs[index];
  if (program_.device(tile) == Device::cpu || tile.layout.bytes() == 0)
    return use(tile.layout, address(tile));
  std::vector<std::byte> copy(tile.layout.bytes());
  runtime_.gpu->driver.copy_now(copy.data(), address(tile), tile.layout.bytes());
  use(tile.layout, copy.data());
}

}  // namespace tilewise
