#include "engine/self_check.hpp"

#include <cmath>

#include "backend/cpu/cpu_backend.hpp"
#include "backend/gpu/gpu_backend.hpp"
#include "base/draft.hpp"
#include "base/installation.hpp"
#include "comm/in_process.hpp"
#include "device/toolkit.hpp"
#include "engine/function.hpp"
#include "ops/attention.hpp"
#include "ops/contract.hpp"
#include "ops/conv.hpp"
#include "ops/generate.hpp"
#include "ops/normalize.hpp"
#include "ops/parameter.hpp"
#include "ops/pool.hpp"
#include "ops/reference.hpp"
#include "ops/softmax.hpp"
#include "ops/transpose.hpp"
#include "transforms/gradients.hpp"

namespace tilewise {
namespace {

struct CheckedLayer {
  const char* name;
  /// Only products depend on the precision.
  bool multiplies;
  std::vector<Shape> inputs;
  std::function<Value(const Values&)> build;
};

std::vector<CheckedLayer> checked_layers() {
  using In = const Values&;
  const Shape tokens = {2, 40, 24};
  return {
      {"3-D convolution",
       true,
       {{1, 32, 3, 3, 4}, {32, 32, 3, 3, 3}},
       [](In in) { return conv(in[0], in[1], Windows(3, {3, 1, 1})); }},
      {"strided convolution",
       true,
       {{2, 8, 9, 9}, {16, 8, 3, 3}},
       [](In in) { return conv(in[0], in[1], Windows(2, {3, 2, 1})); }},
      {"matrix product",
       true,
       {{2, 24, 40}, {32, 40}},
       [](In in) { return contract(in[0], {0, 1, 3}, in[1], {2, 3}, {0, 1, 2}); }},
      {"attention",
       true,
       {tokens, tokens, tokens},
       [](In in) { return attention({in[0] / 4, in[1], in[2]}, {.is_causal = true}); }},
      {"normalization",
       false,
       {{2, 8, 20, 20}},
       [](In in) {
         return map("Tanh", {normalize(in[0], population_along(in[0], {2, 3}, 1e-5)).y});
       }},
      {"softmax", false, {{70, 33}}, [](In in) { return softmax(transpose(in[0], {1, 0}), {1}); }},
      {"pooling",
       false,
       {{2, 8, 9, 7}},
       [](In in) { return pool(in[0], PoolMode::average, Windows(2, {3, 2, 1})); }},
      {"dropout",
       false,
       {{6, 200}},
       [](In in) {
         const Value step = constant(in[0].graph(), 3, {DType::f64, {}});
         return in[0] * map("Less", {random(in[0], {7}, Variate::uniform, step, step), 0.5});
       }},
  };
}

struct Precision {
  const char* name;
  DType storage;
  bool is_tf32;
  double tolerance;
};

constexpr std::array<Precision, 4> precisions = {{{"fp32", DType::f32, false, 2e-4},
                                                  {"tf32", DType::f32, true, 4e-3},
                                                  {"fp16", DType::f16, false, 5e-3},
                                                  {"bf16", DType::bf16, false, 3e-2}}};

/// Some layers side by side, each with its output and its inputs' gradients.
struct CheckGraph {
  CheckGraph(Device device, const Precision& precision) {
    graph.origins[0].device = device;
    graph.origins[0].storage = precision.storage;
    for (const CheckedLayer& layer : checked_layers()) {
      if (!layer.multiplies && &precision != precisions.data()) continue;
      graph.current_phase = Phase::forward;
      Values inputs;
      for (const Shape& shape : layer.inputs) inputs.push_back(new_input(shape));
      const Value y = layer.build(inputs);
      for (const Value result : joined({y}, gradients({y}, {new_input(y.shape())}, inputs))) {
        graph.output(result);
        layers.emplace_back(layer.name);
      }
    }
  }

  /// Multiples of 1/8, which every type holds exactly.
  Value new_input(const Shape& shape) {
    const std::string name = std::to_string(bindings.size());
    Array& array = bindings[name] = Array(shape);
    RandomStream().named(name).fill(Variate::uniform, 0, 0, entries(shape), array.values.data());
    for (double& value : array.values) value = std::round(16 * value - 8) / 8;
    return input(graph, name, {DType::f32, shape});
  }

  Graph graph;
  Bindings bindings;
  /// By output.
  Names layers;
};

double relative_error(const Array& found, const Array& expected) {
  double scale = 0;
  double error = 0;
  for (std::size_t i = 0; i < expected.values.size(); ++i) {
    scale = std::max(scale, std::abs(expected.values[i]));
    const double miss = std::abs(found.values[i] - expected.values[i]);
    error = std::max(error, std::isnan(miss) ? HUGE_VAL : miss);
  }
  return error / scale;
}

/// `expected` has the reference's outputs. Those of other precisions begin as those of fp32 do.
void run_checks(const Backends& backends, gpu::Driver* driver, const Precision& precision,
                std::vector<Array>& expected, std::vector<SelfCheck>& checks) {
  CheckGraph own(driver == nullptr ? Device::cpu : Device::gpu, precision);
  if (expected.empty()) expected = run_reference(own.graph, own.bindings);
  const std::unique_ptr<Communicator> alone = make_single_rank();
  std::optional<Gpu> card;
  if (driver != nullptr) card.emplace(*driver, *alone, true, true);
  Runtime runtime(backends, *alone, card ? &*card : nullptr);
  runtime.poison = true;
  Function function(runtime, std::move(own.graph));
  const Feeder feed = [&](const std::string& name, const Shape&, const Layout&, std::byte* target) {
    std::ranges::copy(own.bindings.at(name).values, reinterpret_cast<float*>(target));
  };
  // The second run is a CUDA graph.
  for (int run = 0; run < 2; ++run) {
    const Frame frame = function.run(feed);
    for (int i = 0; i < function.output_count(); ++i) {
      const std::string name = fmt::format("{} in {}", own.layers[i], precision.name);
      auto check = std::ranges::find(checks, name, &SelfCheck::name);
      if (check == checks.end()) check = checks.insert(check, {name, 0, precision.tolerance});
      check->error = std::max(check->error, relative_error(frame.output(i), expected[i]));
    }
  }
}

/// All that a pass depends on.
std::string setup_of(const gpu::Driver& device) {
  const gpu::Card card = device.card();
  std::string text =
      fmt::format("Tilewise {}\n{} {}\n", TILEWISE_VERSION, card.name, card.identity);
  using enum gpu::Library;
  for (const gpu::Library library : {driver, nvrtc, cublas, cudnn})
    text += fmt::format("{} {}\n", name_of(library), gpu::load_toolkit().version(library));
  return text;
}

std::filesystem::path record_of(const std::string& setup) {
  return cache_folder("checks") / fmt::format("{:016x}", std::hash<std::string>()(setup));
}

}  // namespace

std::string SelfCheck::describe() const {
  return fmt::format("{} is off by {:.1e}, where {:.0e} is allowed", name, error, tolerance);
}

std::vector<SelfCheck> check_cpu() {
  std::vector<Array> expected;
  std::vector<SelfCheck> checks;
  run_checks({make_cpu_backend(1).get(), nullptr}, nullptr, precisions[0], expected, checks);
  return checks;
}

std::vector<SelfCheck> check_gpu(gpu::Driver& driver, gpu::Compiler& compiler, Notices& notices) {
  const std::string setup = setup_of(driver);
  std::error_code shown_below;
  std::filesystem::remove(record_of(setup), shown_below);
  std::vector<Array> expected;
  std::vector<SelfCheck> checks;
  for (const Precision& precision : precisions) {
    const bool needs_sm_80 = precision.is_tf32 || precision.storage == DType::bf16;
    if (needs_sm_80 && driver.card().architecture < 80) continue;
    // What is slow in these layers is of no concern to the user.
    Notices ignored;
    const auto backend = gpu::make_backend({.tf32 = {precision.is_tf32, precision.is_tf32}}, driver,
                                           compiler, ignored);
    run_checks({make_cpu_backend(1).get(), backend.get()}, &driver, precision, expected, checks);
  }
  if (!std::ranges::all_of(checks, &SelfCheck::has_passed)) return checks;
  std::filesystem::create_directories(cache_folder("checks"), shown_below);
  try {
    write_file(record_of(setup), setup);
  } catch (const std::runtime_error&) {
    notices.add("cannot record the GPU's self-check in '{}', so each start repeats it",
                cache_folder("checks").string());
  }
  return checks;
}

void require_self_check(gpu::Driver& driver, gpu::Compiler& compiler, Notices& notices) {
  std::error_code is_missing;
  if (std::filesystem::exists(record_of(setup_of(driver)), is_missing)) return;
  for (const SelfCheck& check : check_gpu(driver, compiler, notices)) {
    if (!check.has_passed())
      give_up(
          "the GPU ({}) fails its self-check, so Tilewise will not use it: {}. Use the CPU, or try "
          "another driver or cuDNN. 'tilewise doctor' prints what a bug report needs.",
          driver.card().name, check.describe());
  }
}

}  // namespace tilewise
