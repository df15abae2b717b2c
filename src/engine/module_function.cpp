#include "engine/module_function.hpp"

#include <ranges>

#include "device/toolkit.hpp"
#include "engine/devices.hpp"
#include "engine/recorder.hpp"
#include "transforms/backward_pass.hpp"

namespace tilewise {
namespace {

constexpr std::string_view different_inputs =
    "pass different inputs to a compiled module. All ranks of a split need the same batch: give "
    "them the same seeds, and no DistributedSampler. For a batch on each process, initialize "
    "torch.distributed first, and use DistributedDataParallel.";
constexpr std::string_view different_gradients =
    "pass different gradients back to a compiled module. All ranks of a split must compute the "
    "same loss from the same labels. For a batch on each process, initialize torch.distributed "
    "first, and use DistributedDataParallel.";
constexpr std::string_view different_variables =
    "have different parameters or buffers in a compiled module. Change or load them alike on all "
    "ranks.";
constexpr std::string_view different_graphs =
    "run a compiled module in different ways. Give all ranks the same module, options, modes and "
    "arguments.";

/// A sample of a tensor is up to so many runs of so many bytes, evenly spread.
constexpr Index sampled_runs = 256;
constexpr Index sampled_bytes = 16;

std::size_t digest_of(std::size_t before, std::string_view bytes) {
  return std::hash<std::string_view>()(bytes) + before * 1000003;
}

std::vector<TensorView> listed(const Tensors& tensors) {
  const auto views = std::views::values(tensors);
  return {views.begin(), views.end()};
}

Graph replay(const ModuleGraph& module, const ModuleOptions& options) {
  Graph graph =
      GraphRecorder(module.stored, {}, {}, GraphRecorder::UnknownSizes::refuse, options.device())
          .finish();
  for (Origin& origin : graph.origins) origin.storage = options.storage;
  graph.gathers_outputs = options.joins_job || options.ranks == 1;
  graph.has_tensors_on_gpu = options.devices.uses_gpu;
  return graph;
}

Graph with_backward_pass(Graph graph, const Names& differentiable) {
  if (!differentiable.empty()) add_backward_pass(graph, differentiable);
  return graph;
}

CompileOptions compile_options(const ModuleStrategy& strategy) {
  return {VariableShardings(), strategy.budget};
}

ExecutionStrategy execution_strategy(const ModuleStrategy& strategy, int ranks) {
  return {{.ranks = ranks, .split = strategy.mesh}, compile_options(strategy)};
}

}  // namespace

ModulePlanner::ModulePlanner(const ModuleGraph& module, const ModuleOptions& options)
    : ranks_(options.ranks),
      devices_(std::make_unique<Devices>(options.devices)),
      planner_(with_backward_pass(replay(module, options), module.differentiable),
               module.sharded_input, devices_->backends(), {.threads = options.devices.threads}) {}

ModulePlanner::~ModulePlanner() = default;

std::variant<ModuleStrategy, Index> ModulePlanner::choose(const std::optional<Mesh>& mesh,
                                                          std::optional<Index> room) const {
  const auto chosen = planner_.choose(mesh, ranks_, room);
  const auto* strategy = std::get_if<ExecutionStrategy>(&chosen);
  if (strategy == nullptr) return std::get<Index>(chosen);
  return ModuleStrategy{strategy->placement.default_mesh(), strategy->options.budget};
}

std::optional<ModuleStrategy> ModulePlanner::choose_tiles(Index room) const {
  const std::optional<OutOfCore> chosen = planner_.choose_tiles(room);
  if (!chosen) return std::nullopt;
  return ModuleStrategy{chosen->tiles, std::nullopt, chosen->arena_bytes};
}

GraphReport ModulePlanner::report(const ModuleStrategy& strategy) const {
  if (strategy.out_of_core_bytes)
    return planner_.report(OutOfCore{strategy.mesh, *strategy.out_of_core_bytes});
  return planner_.report(execution_strategy(strategy, ranks_));
}

std::string ModulePlanner::compile_for(const ModuleStrategy& strategy, int architecture) const {
  Notices notices;
  gpu::Compiler compiler(gpu::load_toolkit(), architecture, notices);
  for (const Program& program : planner_.programs(execution_strategy(strategy, ranks_)))
    gpu::precompile(program.kernels(Device::gpu), compiler);
  for (const std::string& problem : notices.take_new()) reject("{}.", problem);
  return compiler.counts().describe(architecture);
}

ModuleFrame::ModuleFrame(std::shared_ptr<ModuleEngine> engine)
    : engine_(std::move(engine)),
      frames_(std::make_shared<std::vector<std::optional<Frame>>>(engine_->local_ranks())) {}

ModuleFrame::~ModuleFrame() {
  engine_->when_idle([frames = std::move(frames_)] { frames->clear(); });
}

ModuleFunction::ModuleFunction(std::shared_ptr<ModuleEngine> engine, ModuleGraph module,
                               const ModuleStrategy& strategy)
    : engine_(std::move(engine)),
      module_(std::move(module)),
      digest_(digest_of(strategy.budget.value_or(0), format_mesh(strategy.mesh) + module_.stored)),
      functions_(std::make_shared<std::vector<std::unique_ptr<Function>>>(engine_->local_ranks())) {
  const auto compile_on = [&](Runtime& runtime, int rank) {
    Graph graph = replay(module_, engine_->options());
    GraphPlanner::place(graph, strategy.mesh, module_.sharded_input);
    for (const Node& node : graph.nodes) {
      const auto* variable = op_as<Variable>(node);
      if (rank == 0 && variable != nullptr &&
          (graph.has_tensors_on_gpu ||
           std::ranges::count(graph.updates, node.results[0], &Update::variable) > 0))
        copied_.push_back(static_cast<int>(std::ranges::find(module_.variables, variable->name) -
                                           module_.variables.begin()));
    }
    (*functions_)[rank] = std::make_unique<Function>(
        runtime, std::move(graph),
        FunctionOptions{.differentiable = module_.differentiable,
                        .compile = compile_options(strategy),
                        .writes_in_place = true,
                        .out_of_core_bytes = strategy.out_of_core_bytes});
  };
  // Tuning communicates.
  if (engine_->options().devices.tunes_convolutions) {
    engine_->run_together(
        "compiling a module",
        [&] { return std::vector<ModuleEngine::Digest>{{digest_, different_graphs}}; }, compile_on);
  } else {
    engine_->run(compile_on);
  }
  module_.stored = {};
}

ModuleFunction::~ModuleFunction() {
  engine_->when_idle([engine = engine_.get(), functions = std::move(functions_),
                      variables = std::move(module_.variables)] {
    functions->clear();
    for (int rank = 0; rank < engine->local_ranks(); ++rank) {
      for (const std::string& name : variables) engine->runtime(rank).variables.erase(name);
    }
  });
}

std::unique_ptr<ModuleFrame> ModuleFunction::forward(const Addresses& variables,
                                                     const Addresses& inputs,
                                                     const std::map<int, LazyInput>& lazy_inputs,
                                                     const Addresses& outputs,
                                                     const std::map<int, OutputSink>& sinks,
                                                     gpu::ForeignStream stream) {
  Tensors given = views(module_.inputs, inputs);
  for (const auto& [number, input] : lazy_inputs)
    given[module_.inputs.at(number)].read = input.read;
  std::vector<TensorView> results = output_views(outputs);
  for (const auto& [number, sink] : sinks) results.at(number).write = sink;
  const auto digests = [&]() -> std::vector<ModuleEngine::Digest> {
    std::size_t of_inputs = digest_of_tensors(listed(given), false);
    for (const auto& [number, input] : lazy_inputs)
      of_inputs = digest_of(of_inputs, input.identity);
    return {{of_inputs, different_inputs},
            {digest_, different_graphs},
            {digest_of_tensors(listed(views(module_.variables, variables)), true),
             different_variables}};
  };
  auto frame = std::make_unique<ModuleFrame>(engine_);
  call(
      "calling a compiled module", digests,
      [&](int rank) {
        (*frame->frames_)[rank].emplace((*functions_)[rank]->forward(given, results));
      },
      variables, true, stream);
  return frame;
}

void ModuleFunction::backward(ModuleFrame& frame, bool keeps_frame, const Addresses& variables,
                              const Addresses& output_gradients, const Addresses& gradients,
                              gpu::ForeignStream stream) {
  const std::vector<TensorView> given = output_views(output_gradients);
  const Tensors results = views(module_.differentiable, gradients);
  call(
      "in the backward pass of a compiled module",
      [&]() -> std::vector<ModuleEngine::Digest> {
        return {{digest_, different_graphs},
                {digest_of_tensors(given, false), different_gradients}};
      },
      [&](int rank) {
        Function& function = *(*functions_)[rank];
        std::optional<Frame>& kept = (*frame.frames_)[rank];
        if (!kept) internal_error("a rank has no frame");
        function.backward(keeps_frame ? function.copy(*kept) : std::move(*kept), given, results);
      },
      variables, false, stream);
}

gpu::Driver* ModuleFunction::driver(int rank) const {
  const Gpu* gpu = engine_->runtime(rank).gpu;
  return gpu == nullptr ? nullptr : &gpu->driver;
}

void ModuleFunction::call(const std::string& title,
                          const std::function<std::vector<ModuleEngine::Digest>()>& digests,
                          const std::function<void(int rank)>& body, const Addresses& variables,
                          bool refreshes, gpu::ForeignStream stream) {
  gpu::Driver* const first_gpu = driver();
  const bool is_split = engine_->options().ranks > 1;
  const auto prepare = [&] {
    if (first_gpu != nullptr) first_gpu->follow(stream);
    if (first_gpu != nullptr && is_split) first_gpu->finish();
    adopt(variables, refreshes);
  };
  const auto run = [&](Runtime&, int rank) {
    if (first_gpu == nullptr) return body(rank);
    try {
      body(rank);
    } catch (...) {
      // The caller will free the tensors that queued work may use.
      if (rank == 0) first_gpu->lead(stream);
      throw;
    }
    // Only a wait can learn that NCCL has failed.
    is_split ? driver(rank)->finish() : first_gpu->lead(stream);
  };
  const auto ordered_digests = [&] {
    if (first_gpu != nullptr) first_gpu->follow(stream);
    return digests();
  };
  engine_->run_together(title, ordered_digests, run, prepare);
}

void ModuleFunction::release_frames() {
  engine_->when_idle([functions = functions_] {
    for (const auto& function : *functions) function->release_frames();
  });
}

std::vector<std::pair<Index, Index>> ModuleFunction::bytes() const {
  std::vector<std::pair<Index, Index>> all;
  for (const auto& function : *functions_)
    all.emplace_back(function->program().frame[engine_->options().device()],
                     function->program().arena_bytes());
  return all;
}

std::vector<std::pair<double, double>> ModuleFunction::busy_threads() const {
  std::vector<std::pair<double, double>> all;
  for (const Step& step : first().program().steps) {
    const auto* compute = std::get_if<steps::Compute>(&step.action);
    if (compute == nullptr) continue;
    const Duration time = predict(step, first().program(), engine_->runtime(0).backends, {});
    all.emplace_back(time.total(), compute->kernel->busy_threads());
  }
  return all;
}

void ModuleFunction::adopt(const Addresses& variables, bool refreshes) {
  ensure(variables.size() == module_.variables.size(), "each variable needs an address");
  const bool have_moved = variables != adopted_;
  const auto type_of = [&](const std::string& name) {
    return Type{first().dtype(name), first().sharding(name).shape};
  };
  for (int rank = 0; rank < engine_->local_ranks(); ++rank) {
    Function& function = *(*functions_)[rank];
    for (int i = 0; have_moved && i < count_of(variables); ++i) {
      const std::string& name = module_.variables[i];
      if (rank == 0 || std::ranges::count(copied_, i) == 0)
        function.adopt(name, type_of(name), {variables[i], [](std::byte*) {}});
    }
    if (rank == 0 || !refreshes) continue;
    Runtime& runtime = engine_->runtime(rank);
    for (const int i : copied_) {
      const std::string& name = module_.variables[i];
      const Type type = type_of(name);
      const Index size = entries(type.shape) * size_of(type.dtype);
      if (!runtime.variables.has(name))
        function.adopt(name, type, runtime.backends[engine_->options().device()]->allocate(size));
      std::byte* const own = runtime.variables.address(name);
      driver(rank) == nullptr ? void(std::copy_n(variables[i], size, own))
                              : driver(rank)->copy(gpu::Stream::compute, own, variables[i], size);
    }
  }
  // The first rank may update the originals as soon as it starts.
  for (int rank = 1; rank < engine_->local_ranks() && driver() != nullptr; ++rank)
    driver(rank)->finish();
  adopted_ = variables;
}

Tensors ModuleFunction::views(const Names& names, const Addresses& addresses) const {
  ensure(addresses.size() == names.size(), "each tensor needs an address");
  Tensors all;
  for (int i = 0; i < count_of(names); ++i)
    all[names[i]] = {addresses[i], first().dtype(names[i]), first().sharding(names[i]).shape};
  return all;
}

std::vector<TensorView> ModuleFunction::output_views(const Addresses& addresses) const {
  std::vector<TensorView> all(addresses.size());
  for (int i = 0; i < count_of(all); ++i)
    all[i] = {addresses[i], first().output_dtype(i), first().output_sharding(i).shape};
  return all;
}

std::size_t ModuleFunction::digest_of_tensors(const std::vector<TensorView>& tensors,
                                              bool is_sample) const {
  std::size_t digest = 0;
  for (const TensorView& view : tensors) {
    digest = digest_of(digest, format_shape(view.shape));
    const Index size = view.data == nullptr ? 0 : entries(view.shape) * size_of(view.dtype);
    const char* const data = static_cast<const char*>(view.data);
    const bool is_whole =
        size <= sampled_runs * sampled_bytes || (!is_sample && driver() == nullptr);
    const Index runs = is_whole ? 1 : sampled_runs;
    const Index length = is_whole ? size : sampled_bytes;
    Index pitch = is_whole ? size : (size - length) / (runs - 1);
    std::string copy;
    if (driver() != nullptr) {
      copy.resize(runs * length);
      driver()->copy_rows(reinterpret_cast<std::byte*>(copy.data()), length,
                          static_cast<const std::byte*>(view.data), std::exchange(pitch, length),
                          length, runs);
      driver()->finish();
    }
    for (Index i = 0; i < runs; ++i)
      digest = digest_of(digest, {(copy.empty() ? data : copy.data()) + i * pitch,
                                  static_cast<std::size_t>(length)});
  }
  return digest;
}

}  // namespace tilewise
