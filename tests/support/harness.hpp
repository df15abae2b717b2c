#pragma once

#include <functional>
#include <random>

#include <doctest/doctest.h>

#include "backend/cpu/cpu_backend.hpp"
#include "backend/gpu/recipe.hpp"
#include "comm/communicator.hpp"
#include "compiler/compile.hpp"
#include "ops/reference.hpp"

namespace tilewise::testing {

/// Seeded choices that are the same on every platform.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  Index between(Index low, Index high) {
    return low + static_cast<Index>(engine_() % (high - low + 1));
  }
  bool flip() { return between(0, 1) == 1; }
  template <class T> T pick(const std::vector<T>& options) {
    return options[between(0, std::ssize(options) - 1)];
  }
  Shape shape(int rank, Index largest);
  Axes permutation(int rank);
  /// Spreads `ranks` over random axes.
  Mesh mesh(int ranks);

 private:
  std::mt19937_64 engine_;
};

/// The CPU, or with TILEWISE_TEST_DEVICE=gpu, a GPU.
Device tested_device() noexcept;
/// Some builders depend on the device, so it is set from the start.
Graph graph_on_tested_device(const Mesh& mesh = {});

/// A batch of samples, which the graph's mesh splits.
Value batch(Graph& graph, const std::string& name, const Shape& shape, DType dtype = DType::f32);

/// Values in (-1, 1), exact in float, for each input and variable. Scalars get 3, and variables
/// that start above 0, such as variances, stay positive.
Bindings random_bindings(const Graph& graph);

/// Those values as multiples of 1/8, which every type holds exactly.
Bindings coarse_bindings(const Graph& graph);

/// Makes `y` an output, then a randomly weighted sum of it, then that sum's gradient with respect
/// to each input and variable. Returns the names of those.
std::vector<std::string> output_with_gradients(Value y);

struct RunOptions {
  int threads = 1;
  bool every_instruction_set = false;
  CompileOptions compile;
  /// The ranks of a real job, in place of in-process ones.
  Communicator* world = nullptr;
  Convolutions convolutions = Convolutions::fastest;
  /// For float results, in place of the usual one.
  std::optional<double> tolerance;
  /// As in `check_close`.
  double floor = 1;
  gpu::Settings gpu;
  /// If set, it gets the engines of a GPU's convolutions.
  std::vector<int>* engines = nullptr;
};

/// Runs on the devices that the graph names, on as many ranks as the graph's mesh has, with dead
/// memory poisoned. Checks that in-process ranks agree to the bit, and applies the updates to
/// `bindings`.
std::vector<Array> run_split(const Graph& graph, Bindings& bindings,
                             const RunOptions& options = {});

/// The graph with all its nodes on one device, and in one precision.
Graph placed(Graph graph, Device device, DType storage = DType::f32);

/// One rank's program. It needs no GPU.
Program program_of(const Graph& graph, int rank = 0, const CompileOptions& options = {});

template <class Action> std::vector<Step> steps_of(const Program& program) {
  std::vector<Step> found = program.steps;
  std::erase_if(found,
                [](const Step& step) { return !std::holds_alternative<Action>(step.action); });
  return found;
}

/// Compares every entry. The tolerance is relative to the largest expected one, or to `floor`. A
/// floor is for whole networks, in which a gradient that is 0 in theory is the noise of larger
/// terms.
void check_close(const Array& actual, const Array& expected, double tolerance, double floor = 1);

/// Compares all outputs and updates of `run_split` with the reference's.
void check_against_reference(const Graph& graph, DType dtype, const RunOptions& options = {});

/// Compares the gradients of a graph's last output, from a `Function` with a yield, with the
/// reference's.
void check_backward_pass(const std::function<Graph()>& build, DType dtype,
                         const RunOptions& options = {});

/// Compares the reference's gradients with central differences. The graph's last outputs are those
/// of `output_with_gradients`, which gave `names`.
void check_finite_differences(const Graph& graph, const std::vector<std::string>& names);

/// Runs `body` once for each instruction set that this processor has.
void for_each_instruction_set(const std::function<void()>& body);

}  // namespace tilewise::testing
