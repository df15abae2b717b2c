#include "engine/function.hpp"

#include <cstring>
#include <ranges>

#include <absl/cleanup/cleanup.h>

#include "base/text.hpp"
#include "engine/tensor_copies.hpp"
#include "ops/parameter.hpp"
#include "runtime/out_of_core_executor.hpp"
#include "transforms/backward_pass.hpp"

namespace tilewise {
namespace {

void check_split(const Split& split, const Shape& shape, int ranks, std::string_view tensor) {
  const Mesh& mesh = split.mesh;
  const bool is_in_job =
      std::ranges::all_of(axis_range(0, mesh_rank), [&](int axis) { return mesh[axis] > 0; }) &&
      mesh.first >= 0 && mesh.first + mesh.ranks() <= ranks;
  if (!is_in_job || (shape.empty() && mesh.ranks() != ranks))
    reject("the sharding of {} has the mesh {} from rank {}, which does not fit {} rank(s).",
           tensor, format_mesh(mesh), mesh.first, ranks);
  for (const int axis : split.axes) {
    if (axis == Split::uncut) continue;
    if (axis < 0 || axis >= count_of(shape))
      reject("the sharding of {} cuts axis {}, but it has {} axes.", tensor, axis, shape.size());
    if (std::ranges::count(split.axes, axis) > 1)
      reject("the sharding of {} cuts axis {} twice. Use one mesh axis for it.", tensor, axis);
  }
}

}  // namespace

struct Frame::Pool {
  Runtime& runtime;
  Program program;
  std::optional<OutOfCoreProgram> tiled;
  std::vector<std::unique_ptr<Execution>> idle;
};

Frame::Frame(const std::shared_ptr<Pool>& pool) : executor_(nullptr, {pool}) {
  if (pool->idle.empty() && pool->tiled)
    pool->idle.push_back(std::make_unique<OutOfCoreExecutor>(pool->runtime, *pool->tiled));
  if (pool->idle.empty())
    pool->idle.push_back(std::make_unique<Executor>(pool->runtime, pool->program));
  executor_.reset(pool->idle.back().release());
  pool->idle.pop_back();
}

void Frame::Recycle::operator()(Execution* executor) const { pool->idle.emplace_back(executor); }

Array Frame::output(int index) const {
  Array array;
  lend_output(index, [&](const Layout& layout, const std::byte* data) {
    array = to_array(data, {layout.dtype, layout.shape()});
  });
  return array;
}

void Frame::lend_output(int index, const OutputSink& use) const {
  executor_->lend_output(index, use);
}

Function::Function(Runtime& runtime, Graph&& graph, const FunctionOptions& options)
    : runtime_(runtime),
      differentiable_(options.differentiable),
      writes_in_place_(options.writes_in_place) {
  const int ranks = runtime.communicator.size();
  const bool is_tiled = options.out_of_core_bytes.has_value();
  if (is_tiled && (ranks > 1 || runtime.gpu != nullptr || !options.shardings.empty() ||
                   !options.output_shardings.empty()))
    reject("a function runs out of core only on one rank, on the CPU, and with no shardings.");
  if (!is_tiled && graph.ranks() != ranks)
    reject("the graph's mesh has {} rank(s), but the job has {}.", graph.ranks(), ranks);
  if (runtime.backends.gpu == nullptr &&
      std::ranges::count(graph.origins, Device::gpu, &Origin::device) > 0)
    reject("the graph has nodes on a GPU, but the runtime has none.");
  const Split replicated{is_tiled ? Mesh() : graph.origins[0].mesh.flat()};

  for (Node& node : graph.nodes) {
    const auto* parameter = op_as<Parameter>(node);
    if (parameter == nullptr) continue;
    const std::string name = parameter->name;
    const Type& type = graph.type(node.results[0]);
    const auto given = options.shardings.find(name);
    const bool is_sharded = given != options.shardings.end();
    if (is_sharded) check_split(given->second, type.shape, ranks, fmt::format("'{}'", name));
    if (op_as<Input>(node) == nullptr) continue;
    inputs_[name] = {name, type, 0,
                     Distribution::even(type.shape, is_sharded ? given->second : replicated)};
    if (is_sharded) node.op = std::make_shared<Input>(name, given->second);
  }

  CompileOptions compiling = options.compile;
  if (is_tiled) compiling.variable_shardings = VariableShardings();
  VariableShardings shardings =
      compiling.variable_shardings ? *compiling.variable_shardings : variable_shardings_for(graph);
  for (const auto& [name, split] : options.shardings) shardings[name] = split;
  for (const Node& node : graph.nodes) {
    const auto* state = op_as<Variable>(node);
    if (state == nullptr) continue;
    const Type& type = graph.type(node.results[0]);
    const Split split =
        type.shape.empty() ? replicated : sharding_of(*state, shardings, replicated.mesh);
    variables_[state->name] = {state->name, type, state->initial,
                               Distribution::even(type.shape, split), graph.device(node)};
  }
  compiling.variable_shardings = std::move(shardings);
  for (const auto& [name, split] : options.shardings) find(name);

  for (const auto& [index, split] : options.output_shardings) {
    if (index < 0 || index >= count_of(graph.outputs))
      reject("output {} has a sharding, but the graph has {} outputs.", index,
             graph.outputs.size());
    check_split(split, graph.shape(graph.outputs[index]), ranks, fmt::format("output {}", index));
    graph.output_shardings[index] = split;
  }
  for (int i = 0; i < count_of(graph.outputs); ++i) {
    const Type& type = graph.type(graph.outputs[i]);
    const Split split = graph.output_shardings.contains(i) ? graph.output_shardings[i] : replicated;
    outputs_.push_back({output_gradient_name(i), type, 0, Distribution::even(type.shape, split)});
  }
  for (int i = 0; i < count_of(differentiable_); ++i) {
    const Split& split = sharding(differentiable_[i]).split;
    if (graph.gathers_outputs || split != replicated)
      graph.output_shardings[output_count() + i] = split;
  }
  if (!differentiable_.empty()) add_backward_pass(graph, differentiable_);

  const Backends& backends = runtime.backends;
  if (options.out_of_core_bytes) {
    OutOfCoreProgram tiled = compile_out_of_core({std::move(graph), backends, compiling}, backends,
                                                 *options.out_of_core_bytes);
    Program memory{.arenas = {tiled.paging.memory_bytes, 0}};
    for (const auto& [name, variable] : variables_)
      memory.buffers.push_back(
          {variable.bytes(0), Device::cpu, std::make_shared<Declaration>(variable)});
    pool_ = std::make_shared<Frame::Pool>(runtime, std::move(memory), std::move(tiled));
    return;
  }
  pool_ =
      std::make_shared<Frame::Pool>(runtime, compile(prepare(std::move(graph), backends, compiling),
                                                     backends, runtime.communicator.rank()));
  if (runtime.gpu != nullptr) backends.gpu->load(program().kernels(Device::gpu));
}

const Declaration& Function::find(const std::string& name) const {
  if (inputs_.contains(name)) return inputs_.at(name);
  if (variables_.contains(name)) return variables_.at(name);
  Names known;
  for (const auto* tensors : {&inputs_, &variables_})
    std::ranges::copy(std::views::keys(*tensors), std::back_inserter(known));
  reject("the graph has no input or variable '{}'.{}", name, suggestion(name, known));
}

const Declaration& Function::find_output(int index) const {
  if (index < 0 || index >= output_count())
    reject("there is no output {}: the graph has {}.", index, output_count());
  return outputs_[index];
}

gpu::Driver* Function::copying_driver() const {
  return program().has_tensors_on_gpu ? &runtime_.gpu->driver : nullptr;
}

const Program& Function::program() const { return pool_->program; }

void Function::check(const TensorView& view, const Declaration& tensor,
                     std::string_view role) const {
  const int rank = runtime_.communicator.rank();
  const Shape shape = shape_of(tensor.sharding.box(rank));
  if (view.dtype != tensor.type.dtype || view.shape != shape)
    reject("{} is {} of shape {}, but rank {} needs {} of shape {}.", role, name_of(view.dtype),
           view.shape, rank, name_of(tensor.type.dtype), shape);
  if (view.data == nullptr && !view.read && !view.write && entries(shape) > 0)
    reject("{} has no memory.", role);
}

void Function::check_outputs(std::span<const TensorView> views, bool are_gradients) const {
  if (count_of(views) != output_count())
    reject("the graph has {} output(s), but the call has {}.", output_count(), views.size());
  for (int i = 0; i < output_count(); ++i) {
    if (are_gradients && !is_floating(outputs_[i].type.dtype)) continue;
    check(views[i], outputs_[i],
          fmt::format("{}output {}", are_gradients ? "the gradient of " : "", i));
  }
}

void Function::adopt(const std::string& variable, const Type& box, Memory memory) {
  const Declaration& declared = find(variable);
  if (inputs_.contains(variable)) reject("'{}' is an input. Pass it to each call.", variable);
  check({memory.get(), box.dtype, box.shape}, declared, fmt::format("variable '{}'", variable));
  // A GPU's kernels choose the width of their loads when they are generated.
  const Index alignment =
      declared.device == Device::gpu ? gpu::tensor_alignment : size_of(box.dtype);
  if (reinterpret_cast<std::uintptr_t>(memory.get()) % alignment != 0)
    reject("the memory of variable '{}' is not aligned to {} bytes.", variable, alignment);
  runtime_.variables.adopt(declared, std::move(memory));
}

void Function::allocate() { tilewise::allocate(runtime_, program()); }

Frame Function::run(const Feeder& feed, Index ticket, const OutputSink& first_output) {
  Frame frame(pool_);
  const bool lends = first_output && !frame.executor_->stream_output(0, first_output);
  frame.executor_->run(Stage::forward, feed, ticket);
  if (lends) frame.lend_output(0, first_output);
  return frame;
}

Frame Function::copy(const Frame& frame) {
  check_frame(frame);
  Frame twin(pool_);
  twin.executor_->copy_frame(*frame.executor_);
  return twin;
}

void Function::release_frames() { pool_->idle.clear(); }

void Function::check_frame(const Frame& frame) const {
  if (!frame.executor_) reject("the frame has had its backward pass. Run the forward pass again.");
  if (frame.executor_.get_deleter().pool != pool_) reject("the frame is from another function.");
}

Index Function::prefetch(const Feeder& feed) {
  return send_inputs(runtime_, program(), Stage::forward, feed);
}

Frame Function::forward(const Tensors& inputs, std::span<const TensorView> outputs) {
  for (const auto& [name, view] : inputs) {
    const Declaration& declared = find(name);
    if (!inputs_.contains(name)) reject("'{}' is a variable, not an input. Adopt it.", name);
    check(view, declared, fmt::format("input '{}'", name));
  }
  for (const std::string& name : std::views::keys(inputs_)) {
    if (!inputs.contains(name)) reject("the call lacks the input '{}'.", name);
  }
  check_outputs(outputs, false);
  Frame frame(pool_);
  std::map<int, const TensorView*> targets;
  for (int i = 0; i < output_count(); ++i) targets[i] = &outputs[i];
  run_into(frame, Stage::forward, inputs, targets);
  return frame;
}

void Function::run_into(const Frame& frame, Stage stage, const Tensors& inputs,
                        const std::map<int, const TensorView*>& targets) const {
  Execution& executor = *frame.executor_;
  gpu::Driver* const driver = copying_driver();
  Axes copied;
  for (const auto [index, target] : targets) {
    if (executor.stream_output(index, sink_for(*target, driver))) continue;
    // Ranks that share the caller's memory each have all of a scalar.
    const bool is_whole =
        !target->shape.empty() && program().outputs[index].layout.shape() == target->shape;
    if (!writes_in_place_ || !is_whole ||
        !executor.redirect_output(index, static_cast<std::byte*>(target->data)))
      copied.push_back(index);
  }
  const absl::Cleanup restore = [&] {
    for (const int index : std::views::keys(targets)) executor.redirect_output(index, nullptr);
  };
  executor.run(stage, feeder_for(inputs, driver));
  for (const int index : copied) {
    const TensorView& target = *targets.at(index);
    driver == nullptr || target.write
        ? executor.lend_output(index, sink_for(target, nullptr))
        : executor.lend_output_in_place(index, sink_for(target, driver));
  }
}

void Function::backward(Frame&& frame, std::span<const TensorView> output_gradients,
                        const Tensors& gradients) {
  if (differentiable_.empty()) reject("the function has no backward pass. Set 'differentiable'.");
  check_frame(frame);
  check_outputs(output_gradients, true);
  for (const auto& [name, view] : gradients) {
    if (std::ranges::count(differentiable_, name) == 0) reject("'{}' is not differentiable.", name);
    check(view, find(name), fmt::format("the gradient of '{}'", name));
  }
  Tensors inputs;
  for (int i = 0; i < output_count(); ++i) inputs[outputs_[i].name] = output_gradients[i];
  const Frame consumed = std::move(frame);
  std::map<int, const TensorView*> targets;
  for (int i = 0; i < count_of(differentiable_); ++i) {
    if (const auto wanted = gradients.find(differentiable_[i]); wanted != gradients.end())
      targets[output_count() + i] = &wanted->second;
  }
  run_into(consumed, Stage::backward, inputs, targets);
}

}  // namespace tilewise
