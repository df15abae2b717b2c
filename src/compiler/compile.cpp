#include "compiler/compile.hpp"

#include "compiler/arena.hpp"
#include "compiler/batches.hpp"
#include "compiler/copy_fusion.hpp"
#include "compiler/expansions.hpp"
#include "compiler/features.hpp"
#include "compiler/fuse.hpp"
#include "compiler/order.hpp"
#include "compiler/overlap.hpp"
#include "compiler/prefetch.hpp"
#include "compiler/recompute.hpp"
#include "compiler/rematerialize.hpp"
#include "compiler/reuse.hpp"
#include "compiler/schedule.hpp"
#include "compiler/simplify.hpp"
#include "compiler/variable_shardings.hpp"
#include "ir/verifier.hpp"

namespace tilewise {
namespace {

void optimize(Graph& graph) {
  for (const auto pass : {simplify, trace_features, fuse, rematerialize, sink_views}) pass(graph);
}

void build_kernels(Program& program, const Backends& backends) {
  for (Index i = 0; i < std::ssize(program.steps); ++i) {
    auto* compute = std::get_if<steps::Compute>(&program.steps[i].action);
    if (compute == nullptr) continue;
    const Backend& backend = *backends[compute->call.device];
    compute->kernel =
        compute->chain ? backend.compile(*compute->chain) : backend.compile(compute->call);
    compute->workspace = count_of(program.buffers);
    program.buffers.push_back({.bytes = compute->kernel->workspace_bytes(),
                               .device = compute->call.device,
                               .lifetime = {i, i + 1}});
  }
}

}  // namespace

VariableShardings variable_shardings_for(Graph graph) {
  optimize(graph);
  return choose_variable_shardings(graph);
}

SplitGraph prepare(Graph graph, const Backends& backends, const CompileOptions& options) {
  verify(graph);
  optimize(graph);
  const VariableShardings variable_shardings =
      options.variable_shardings ? *options.variable_shardings : choose_variable_shardings(graph);
  if (options.budget || always_recomputes(graph)) {
    recompute(graph, partition(graph, variable_shardings),
              options.budget.value_or(std::numeric_limits<Index>::max()));
    remove_dead_nodes(graph);
  }
  verify(graph);
  Partition tilings = partition(graph, variable_shardings);
  FormatPlan formats = choose_formats(graph, tilings, backends);
  return {std::move(graph), std::move(tilings), std::move(formats), options.chaining};
}

Program schedule_steps(const SplitGraph& split, const Backends& backends, int rank) {
  Program program = schedule(split.graph, split.partition, split.formats, rank);
  gather_expansions(program);
  if (backends.gpu != nullptr) {
    feed_gpu_first(program);
    fuse_dense_copies(program);
  }
  reuse_buffers(program);
  if (backends.gpu != nullptr) batch_updates(program, *backends.gpu);
  form_chains(program, backends, split.chaining);
  if (backends.gpu != nullptr) start_messages_early(program);
  overlap_halos(program);
  if (backends.gpu != nullptr) batch_small_kernels(program, *backends.gpu);
  return program;
}

Program compile(const SplitGraph& split, const Backends& backends, int rank) {
  Program program = schedule_steps(split, backends, rank);
  add_kernels(program, backends);
  return program;
}

Program compile_without_kernels(const SplitGraph& split, const Backends& backends, int rank) {
  Program program = schedule_steps(split, backends, rank);
  plan_arena(program);
  return program;
}

void add_kernels(Program& program, const Backends& backends) {
  build_kernels(program, backends);
  plan_arena(program);
}

void Footprint::add(const Program& program, const std::set<std::string>& prefetched,
                    int ranks_served) {
  for (const Device device : all_devices)
    arenas_[device] = std::max(arenas_[device], program.arenas[device] + program.frame[device]);
  staging_bytes_ = std::max(staging_bytes_, program.staging_bytes());
  prefetch_bytes_ = std::max(prefetch_bytes_, 2 * program.fed_bytes(prefetched) * ranks_served);
  for (const Buffer& buffer : program.buffers) {
    if (buffer.variable) add_variable(buffer.variable->name, buffer.bytes);
  }
}

Index Footprint::bytes() const {
  Index total = arena_bytes() + staging_bytes_ + prefetch_bytes_;
  for (const auto& [name, size] : variables_) total += size;
  return total;
}

}  // namespace tilewise
