#include "engine/module_function.hpp"

#include <ranges>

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

/// Of a variable, this many bytes at each end enter its digest.
constexpr std::size_t sampled_bytes = 1024;

std::size_t digest_of(std::size_t before, std::string_view bytes) {
  return std::hash<std::string_view>()(bytes) + before * 1000003;
}

std::string_view bytes_in(const TensorView& view) {
  const Index size = view.data == nullptr ? 0 : entries(view.shape) * size_of(view.dtype);
  return {static_cast<const char*>(view.data), static_cast<std::size_t>(size)};
}

std::size_t digest_of_tensors(const auto& views) {
  std::size_t digest = 0;
  for (const TensorView& view : views)
    digest = digest_of(digest_of(digest, format_shape(view.shape)), bytes_in(view));
  return digest;
}

Graph replay(const ModuleGraph& module, const ModuleOptions& options) {
  Graph graph = GraphRecorder(module.stored, {}, {}, GraphRecorder::UnknownSizes::refuse, options.device()).finish();
  for (Origin& origin : graph.origins) origin.storage = options.storage;
  graph.gathers_outputs = options.joins_job || options.ranks == 1;
  return graph;
}

Graph with_backward_pass(Graph graph, const Names& differentiable) {
  if (!differentiable.empty()) add_backward_pass(graph, differentiable);
  return graph;
}

CompileOptions compile_options(const ModuleStrategy& strategy) {
  return {VariableShardings(), strategy.budget};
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
  return planner_.report(
      ExecutionStrategy{{.ranks = ranks_, .split = strategy.mesh}, compile_options(strategy)});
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
  engine_->run([&](Runtime& runtime, int rank) {
    Graph graph = replay(module_, engine_->options());
    GraphPlanner::place(graph, strategy.mesh, module_.sharded_input);
    for (const Node& node : graph.nodes) {
      const auto* variable = op_as<Variable>(node);
      if (rank == 0 && variable != nullptr &&
          std::ranges::count(graph.updates, node.results[0], &Update::variable) > 0)
        updated_.push_back(static_cast<int>(std::ranges::find(module_.variables, variable->name) -
                                            module_.variables.begin()));
    }
    (*functions_)[rank] = std::make_unique<Function>(
        runtime, std::move(graph),
        FunctionOptions{.differentiable = module_.differentiable,
                        .compile = compile_options(strategy),
                        .writes_in_place = true,
                        .out_of_core_bytes = strategy.out_of_core_bytes});
  });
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
                                                     const std::map<int, OutputSink>& sinks) {
  Tensors given = views(module_.inputs, inputs);
  for (const auto& [number, input] : lazy_inputs)
    given[module_.inputs.at(number)].read = input.read;
  std::vector<TensorView> results = output_views(outputs);
  for (const auto& [number, sink] : sinks) results.at(number).write = sink;
  const auto digests = [&]() -> std::vector<ModuleEngine::Digest> {
    std::size_t of_inputs = digest_of_tensors(std::views::values(given));
    for (const auto& [number, input] : lazy_inputs)
      of_inputs = digest_of(of_inputs, input.identity);
    return {{of_inputs, different_inputs},
            {digest_, different_graphs},
            {digest_of_variables(variables), different_variables}};
  };
  auto frame = std::make_unique<ModuleFrame>(engine_);
  engine_->run_together(
      "calling a compiled module", digests,
      [&](Runtime&, int rank) {
        (*frame->frames_)[rank].emplace((*functions_)[rank]->forward(given, results));
      },
      [&] { adopt(variables, true); });
  return frame;
}

void ModuleFunction::backward(ModuleFrame& frame, bool keeps_frame, const Addresses& variables,
                              const Addresses& output_gradients, const Addresses& gradients) {
  const std::vector<TensorView> given = output_views(output_gradients);
  const Tensors results = views(module_.differentiable, gradients);
  engine_->run_together(
      "in the backward pass of a compiled module",
      [&]() -> std::vector<ModuleEngine::Digest> {
        return {{digest_, different_graphs}, {digest_of_tensors(given), different_gradients}};
      },
      [&](Runtime&, int rank) {
        Function& function = *(*functions_)[rank];
        std::optional<Frame>& kept = (*frame.frames_)[rank];
        if (!kept) internal_error("a rank has no frame");
        function.backward(keeps_frame ? function.copy(*kept) : std::move(*kept), given, results);
      },
      [&] { adopt(variables, false); });
}

void ModuleFunction::release_frames() {
  engine_->when_idle([functions = functions_] {
    for (const auto& function : *functions) function->release_frames();
  });
}

std::vector<std::pair<Index, Index>> ModuleFunction::bytes() const {
  std::vector<std::pair<Index, Index>> all;
  for (const auto& function : *functions_)
    all.emplace_back(function->program().frame.cpu, function->program().arenas.cpu);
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
      if (rank == 0 || std::ranges::count(updated_, i) == 0)
        function.adopt(name, type_of(name), {variables[i], [](std::byte*) {}});
    }
    if (rank == 0 || !refreshes) continue;
    Runtime& runtime = engine_->runtime(rank);
    for (const int i : updated_) {
      const std::string& name = module_.variables[i];
      const Type type = type_of(name);
      const Index size = entries(type.shape) * size_of(type.dtype);
      if (!runtime.variables.has(name))
        function.adopt(name, type, runtime.backends.cpu->allocate(size));
      std::copy_n(variables[i], size, runtime.variables.address(name));
    }
  }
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

std::size_t ModuleFunction::digest_of_variables(const Addresses& variables) const {
  std::size_t digest = 0;
  for (const auto& [name, view] : views(module_.variables, variables)) {
    const std::string_view bytes = bytes_in(view);
    const std::size_t size = std::min(bytes.size(), sampled_bytes);
    digest = digest_of(digest_of(digest, bytes.substr(0, size)), bytes.substr(bytes.size() - size));
  }
  return digest;
}

}  // namespace tilewise
