#include "runtime/runtime.hpp"

#include <cstring>

#include "base/error.hpp"

namespace tilewise {

std::byte* Runtime::arena(Index bytes) {
  if (bytes > arena_bytes_) {
    arena_.reset();
    arena_ = backend.allocate(bytes);
    arena_bytes_ = bytes;
  }
  return arena_.get();
}

std::vector<double> Runtime::read(const std::string& name, Interval range) {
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
  program_ = compile(prepare(std::move(graph), runtime.backend, options), runtime.backend,
                     runtime.communicator.rank());
  runtime.arena(program_.arena_bytes);
  for (const Buffer& buffer : program_.buffers) {
    buffers_.push_back(buffer.variable ? runtime.variables.declare(*buffer.variable) : nullptr);
  }
}

void Plan::bind() {
  for (int i = 0; i < count_of(buffers_); ++i) {
    if (!program_.buffers[i].variable) buffers_[i] = arena_ + program_.buffers[i].arena_offset;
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
  if (const auto* exchange = std::get_if<steps::Exchange>(&step.action)) {
    return runtime_.communicator.exchange(messages(exchange->send_peers, step.reads),
                                          messages(exchange->receive_peers, step.writes));
  }
  if (const auto* reduce = std::get_if<steps::AllReduce>(&step.action)) {
    const Tile& tile = step.writes[0];
    return runtime_.communicator.all_reduce(reduce->group, bytes_of(tile), tile.layout.dtype,
                                            reduce->reduction);
  }
  return nullptr;
}

void Plan::run(const Feeder& feed) {
  if (std::byte* arena = runtime_.arena(program_.arena_bytes); arena != arena_) {
    arena_ = arena;
    bind();
  }
  Trace* const trace = runtime_.trace;
  Profile* const profile = runtime_.profile;
  if (profile != nullptr) profile->note(program_);
  for (int i = 0; i < count_of(bound_); ++i) {
    if (runtime_.poison) poison_at_boundary(i);
    const auto begin =
        trace != nullptr || profile != nullptr ? Trace::Clock::now() : Trace::Clock::time_point();
    run_step(i, feed);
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
    if (!buffer.variable && !buffer.lifetime.empty() && changes_hands) {
      std::memset(buffers_[i], 0xFF, buffer.bytes);  // All ones is a NaN in every type.
    }
  }
}

Array Plan::output(int index) const {
  const Tile& tile = program_.outputs[index];
  return to_array(address(tile), {tile.layout.dtype, tile.layout.shape()});
}

}  // namespace tilewise
