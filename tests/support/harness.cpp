#include "support/harness.hpp"

#include <cmath>
#include <numeric>

#include "backend/cpu/simd/targets.hpp"

#include <hwy/targets.h>

#include "backend/cpu/cpu_backend.hpp"
#include "backend/gpu/gpu_backend.hpp"
#include "backend/gpu/kernel.hpp"
#include "base/error.hpp"
#include "comm/gpu.hpp"
#include "comm/in_process.hpp"
#include "compiler/compile.hpp"
#include "device/toolkit.hpp"
#include "engine/function.hpp"
#include "ops/generate.hpp"
#include "ops/map.hpp"
#include "ops/parameter.hpp"
#include "ops/reduce.hpp"
#include "scalar/integers.hpp"
#include "transforms/gradients.hpp"

namespace tilewise::testing {
namespace {

/// A rank's GPU, with what goes with it.
struct OpenGpu {
  OpenGpu(const gpu::Settings& settings, Communicator& self, bool is_alone)
      : driver(gpu::load_toolkit().open(self.rank(), {})),
        compiler(gpu::load_toolkit(), driver->card().architecture, notices),
        backend(gpu::make_backend(settings, *driver, compiler, notices)),
        is_direct(!ranks_share_a_gpu(*driver, self) && is_alone),
        messages((is_direct ? make_direct_communicator : make_staged_communicator)(*driver, self)) {
  }

  Notices notices;
  std::unique_ptr<gpu::Driver> driver;
  gpu::Compiler compiler;
  std::unique_ptr<Backend> backend;
  bool is_direct;
  std::unique_ptr<Communicator> messages;
  Gpu card{*driver, *messages, is_direct, is_direct};
};

/// One rank's runtime on the devices that a graph names, with dead memory poisoned.
struct RankRuntime {
  RankRuntime(const Graph& graph, Communicator& self, const RunOptions& options)
      : backend(make_cpu_backend(options.threads, options.convolutions)),
        on_gpu(std::ranges::count(graph.origins, Device::gpu, &Origin::device)),
        open(on_gpu == 0 ? nullptr
                         : std::make_unique<OpenGpu>(options.gpu, self,
                                                     on_gpu == std::ssize(graph.origins))),
        runtime({backend.get(), open ? open->backend.get() : nullptr}, self,
                open ? &open->card : nullptr) {
    runtime.poison = true;
  }

  void set_variables(const Bindings& bindings) {
    for (const std::string& name : runtime.variables.names()) {
      runtime.variables.fill(name, [&](Index first, std::span<double> values) {
        std::copy_n(bindings.at(name).values.begin() + first, values.size(), values.begin());
      });
    }
  }

  std::unique_ptr<Backend> backend;
  Index on_gpu;
  std::unique_ptr<OpenGpu> open;
  Runtime runtime;
};

Feeder feeder_of(const Bindings& bindings) {
  return [&](const std::string& name, const Shape& shape, const Layout& box, std::byte* target) {
    const Strides strides = row_major_strides(shape);
    const double* corner = bindings.at(name).values.data() + dot(corner_of(box.box), strides);
    with_any_type(box.dtype, [&]<class T>() {
      auto* next = reinterpret_cast<T*>(target);
      for_each_position(box.shape(), [&](const Position& at) {
        *next++ = converted<T>(corner[dot(at, strides)]);
      });
    });
  };
}

std::vector<Array> run_rank(const Graph& graph, Bindings& bindings, Communicator& self,
                            const RunOptions& options) {
  RankRuntime own(graph, self, options);
  Function function(own.runtime, Graph(graph), {.compile = options.compile});
  function.allocate();
  for (const Kernel* kernel : function.program().kernels(Device::gpu)) {
    if (options.engines != nullptr)
      *options.engines =
          joined(*options.engines, dynamic_cast<const gpu::RecipeKernel&>(*kernel).engines());
  }
  std::vector<Array> outputs;
  // The second run shows that the first left nothing behind.
  for (int run = 0; run < 2; ++run) {
    own.set_variables(bindings);
    const Frame frame = function.run(feeder_of(bindings));
    outputs.clear();
    for (int i = 0; i < function.output_count(); ++i) outputs.push_back(frame.output(i));
  }
  for (const std::string& name : own.runtime.variables.names())
    bindings[name] = own.runtime.read(name);
  return outputs;
}

/// The whole gradients of `names`, from a backward pass that follows a second forward pass.
std::vector<Array> gradients_on_rank(Graph graph, const Names& names, const Bindings& bindings,
                                     Communicator& self, const RunOptions& options) {
  RankRuntime own(graph, self, options);
  graph.outputs = {graph.outputs.back()};
  const Type y = graph.type(graph.outputs[0]);
  Function function(own.runtime, std::move(graph),
                    {.differentiable = names, .compile = options.compile});
  function.allocate();
  Bindings others = bindings;
  for (auto& [name, array] : others) {
    if (!array.shape.empty()) std::ranges::reverse(array.values);
  }
  std::vector<double> dy(entries(y.shape));
  feeder_of(bindings)("seed", y.shape, {y.dtype, whole_box(y.shape)},
                      reinterpret_cast<std::byte*>(dy.data()));
  std::map<std::string, std::vector<double>> memory;
  Tensors views;
  for (const std::string& name : names) {
    const Box box = function.sharding(name).box(self.rank());
    memory[name].resize(volume(box));
    views[name] = {memory[name].data(), function.dtype(name), shape_of(box)};
  }
  // A GPU captures the second round, and replays it.
  for (int round = 0; round < 3; ++round) {
    own.set_variables(bindings);
    Frame frame = function.run(feeder_of(bindings));
    const Frame later = function.run(feeder_of(others));
    function.backward(std::move(frame), std::array{TensorView{dy.data(), y.dtype, y.shape}}, views);
  }
  std::vector<Array> wholes;
  for (const std::string& name : names) {
    const Distribution& sharding = function.sharding(name);
    const auto& [data, dtype, shape, read, write] = views[name];
    const Array part = to_array(static_cast<const std::byte*>(data), {dtype, shape});
    Array& whole = wholes.emplace_back(sharding.shape);
    if (sharding.has_first_copy(self.rank())) {
      const Box box = sharding.box(self.rank());
      for_each_position(shape, [&](const Position& at) {
        Position global = corner_of(box);
        std::ranges::transform(global, at, global.begin(), std::plus());
        whole[global] = part[at];
      });
    }
    self.combine_all(whole.values, Reduction::sum);
  }
  return wholes;
}

bool same(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

}  // namespace

Shape Dice::shape(int rank, Index largest) {
  Shape extents(rank);
  for (Index& extent : extents) extent = between(1, largest);
  return extents;
}

Axes Dice::permutation(int rank) {
  Axes axes = axis_range(0, rank);
  for (int i = rank - 1; i > 0; --i) std::swap(axes[i], axes[between(0, i)]);
  return axes;
}

Mesh Dice::mesh(int ranks) {
  Mesh grid;
  for (const int factor : prime_factors(ranks))
    grid[static_cast<int>(between(0, mesh_rank - 1))] *= factor;
  return grid;
}

Device tested_device() noexcept {
  const char* name = std::getenv("TILEWISE_TEST_DEVICE");
  return name != nullptr && std::string_view(name) == "gpu" ? Device::gpu : Device::cpu;
}

Graph graph_on_tested_device(const Mesh& mesh) { return placed(Graph(mesh), tested_device()); }

Value batch(Graph& graph, const std::string& name, const Shape& shape, DType dtype) {
  const Value x = input(graph, name, {dtype, shape});
  graph.hints[x.id()].is_batch = true;
  return x;
}

Bindings random_bindings(const Graph& graph) {
  Bindings bindings;
  for (const Node& node : graph.nodes) {
    const auto* parameter = op_as<Parameter>(node);
    if (parameter == nullptr) continue;
    Array array(graph.shape(node.results[0]), 3);
    if (!array.shape.empty()) {
      RandomStream()
          .named(parameter->name)
          .fill(Variate::uniform, 0, 0, entries(array.shape), array.values.data());
      const auto* state = op_as<Variable>(node);
      const bool is_positive =
          (state != nullptr && state->initial > 0) || parameter->name.ends_with("variance");
      for (double& value : array.values) value = is_positive ? value : 2 * value - 1;
    }
    bindings[parameter->name] = array;
  }
  return bindings;
}

Bindings coarse_bindings(const Graph& graph) {
  Bindings bindings = random_bindings(graph);
  for (auto& [name, array] : bindings) {
    for (double& value : array.values) value = std::round(value * 8) / 8;
  }
  return bindings;
}

std::vector<std::string> output_with_gradients(Value y) {
  Graph& graph = y.graph();
  Values targets;
  std::vector<std::string> names;
  for (const Node& node : graph.nodes) {
    const auto* parameter = op_as<Parameter>(node);
    if (parameter == nullptr || graph.shape(node.results[0]).empty()) continue;
    targets.emplace_back(graph, node.results[0]);
    names.push_back(parameter->name);
  }
  const Value objective = sum(y * input(graph, "seed", y.type()), axis_range(0, y.rank()));
  for (const Value output : joined({y, objective}, gradients(objective, targets)))
    graph.output(output);
  return names;
}

std::vector<Array> run_split(const Graph& graph, Bindings& bindings, const RunOptions& options) {
  if (options.world != nullptr) return run_rank(graph, bindings, *options.world, options);
  std::vector<std::vector<Array>> outputs(graph.ranks());
  std::vector<Bindings> states(graph.ranks(), bindings);
  run_in_process(graph.ranks(), [&](Communicator& self) {
    outputs[self.rank()] = run_rank(graph, states[self.rank()], self, options);
  });
  for (int rank = 1; rank < graph.ranks(); ++rank) {
    for (int i = 0; i < count_of(graph.outputs); ++i) {
      CHECK(std::ranges::equal(outputs[rank][i].values, outputs[0][i].values, same));
    }
    for (const auto& [name, array] : states[rank])
      CHECK(std::ranges::equal(array.values, states[0][name].values, same));
  }
  bindings = states[0];
  return outputs[0];
}

Program program_of(const Graph& graph, int rank, const CompileOptions& options) {
  const auto backend = make_cpu_backend(1);
  const auto planning = gpu::make_planning_backend({});
  const Backends backends{backend.get(), planning.get()};
  return compile(prepare(graph, backends, options), backends, rank);
}

Graph placed(Graph graph, Device device, DType storage) {
  for (Origin& origin : graph.origins) {
    origin.device = device;
    origin.storage = storage;
  }
  return graph;
}

void check_close(const Array& actual, const Array& expected, double tolerance, double floor) {
  REQUIRE(actual.shape == expected.shape);
  double scale = floor;
  for (const double value : expected.values)
    scale = std::isfinite(value) ? std::max(scale, std::abs(value)) : scale;
  const auto [got, wanted] = std::ranges::mismatch(
      actual.values, expected.values,
      [&](double a, double b) { return same(a, b) || std::abs(a - b) <= tolerance * scale; });
  const std::string difference =
      got == actual.values.end()
          ? ""
          : fmt::format("entry {} of {} is {}, not {}", got - actual.values.begin(),
                        format_shape(actual.shape), *got, *wanted);
  CHECK_MESSAGE(difference.empty(), difference);
}

void check_against_reference(const Graph& graph, DType dtype, const RunOptions& options) {
  const double tolerance = dtype == DType::f32 ? options.tolerance.value_or(1e-4) : 1e-11;
  Bindings expected_state = random_bindings(graph);
  const Bindings start = expected_state;
  const std::vector<Array> expected = run_reference(graph, expected_state);
  const auto check = [&] {
    Bindings state = start;
    const std::vector<Array> actual = run_split(graph, state, options);
    for (int output = 0; output < count_of(expected); ++output) {
      CAPTURE(output);
      check_close(actual[output], expected[output], tolerance,
                  expected[output].values.size() > 1 ? options.floor : 1);
    }
    for (const auto& entry : state) {
      CAPTURE(entry.first);
      check_close(entry.second, expected_state[entry.first], tolerance);
    }
  };
  options.every_instruction_set ? for_each_instruction_set(check) : check();
}

void check_backward_pass(const std::function<Graph()>& build, DType dtype,
                         const RunOptions& options) {
  Graph whole = build();
  const Names names = output_with_gradients({whole, whole.outputs.back()});
  const Bindings bindings = random_bindings(whole);
  Bindings state = bindings;
  const std::vector<Array> expected = run_reference(whole, state);
  std::vector<Array> actual;
  run_in_process(whole.ranks(), [&](Communicator& self) {
    std::vector<Array> own = gradients_on_rank(build(), names, bindings, self, options);
    if (self.rank() == 0) actual = std::move(own);
  });
  for (int i = 0; i < count_of(names); ++i) {
    CAPTURE(names[i]);
    check_close(actual[i], expected[expected.size() - names.size() + i],
                dtype == DType::f32 ? 1e-4 : 1e-11);
  }
}

void check_finite_differences(const Graph& graph, const std::vector<std::string>& names) {
  const int objective = count_of(graph.outputs) - count_of(names) - 1;
  const Bindings start = random_bindings(graph);
  const auto outputs_at = [&](const std::string& name, double step) {
    Bindings moved = start;
    // One step along a random direction tests every entry at once.
    Array direction(moved[name].shape);
    RandomStream().fill(Variate::normal, 0, 0, entries(direction.shape), direction.values.data());
    for (Index i = 0; i < entries(direction.shape); ++i)
      moved[name].values[i] += step * direction.values[i];
    return std::pair(run_reference(graph, moved), direction);
  };
  for (int i = 0; i < count_of(names); ++i) {
    CAPTURE(names[i]);
    constexpr double h = 1e-7;
    const auto [outputs, direction] = outputs_at(names[i], 0);
    const std::vector<double>& gradient = outputs[objective + 1 + i].values;
    const double slope =
        std::inner_product(gradient.begin(), gradient.end(), direction.values.begin(), 0.0);
    const double rise = outputs_at(names[i], h).first[objective].values[0] -
                        outputs_at(names[i], -h).first[objective].values[0];
    CHECK(slope == doctest::Approx(rise / (2 * h)).epsilon(1e-5));
  }
}

void for_each_instruction_set(const std::function<void()>& body) {
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    const std::string instruction_set = hwy::TargetName(target);
    CAPTURE(instruction_set);
    hwy::SetSupportedTargetsForTest(target);
    body();
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace tilewise::testing
