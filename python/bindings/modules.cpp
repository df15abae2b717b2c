#include <nanobind/stl/shared_ptr.h>

#include "backend/cpu/threads.hpp"
#include "bindings.hpp"
#include "engine/engine.hpp"
#include "engine/host.hpp"
#include "engine/recorder.hpp"
#include "engine/world.hpp"
#include "ops/host_call.hpp"

namespace tilewise {
namespace {

/// Of dense, row-major tensors. Python has checked their types and shapes, and keeps them alive.
using Pointers = std::vector<std::uintptr_t>;

std::byte* memory_at(std::uintptr_t pointer) {
  return reinterpret_cast<std::byte*>(pointer);  // NOLINT(performance-no-int-to-ptr)
}

/// The engine that the functions of one compiled module share. They run one at a time.
class ModuleEngine {
 public:
  ModuleEngine(int threads, const std::string& storage, bool exact_convolution)
      : storage_(static_cast<DType>(index_among(dtype_names, storage))) {
    if (threads > max_threads) reject("threads is {}. Use 1 to {}.", threads, max_threads);
    const ThreadLoan loan;
    engine_ = std::make_unique<Engine>(
        World::alone().ranks(),
        DeviceOptions{.threads = threads, .exact_convolution = exact_convolution});
  }

  /// Runs `body` with the engine's number of threads, and then gives PyTorch its own back.
  void run(const std::function<void(Runtime&)>& body) {
    const std::scoped_lock lock(mutex);
    const ThreadLoan loan;
    use_threads(engine_->options().threads);
    body(engine_->runtime());
  }

  DType storage() const { return storage_; }

  std::recursive_mutex mutex;

 private:
  DType storage_;
  std::unique_ptr<Engine> engine_;
};

/// A function whose tensors are passed by position and address, which is the quickest way.
class ModuleFunction {
 public:
  /// No other function of the engine may have one of the `variables`.
  ModuleFunction(std::shared_ptr<ModuleEngine> owner, const std::string& stored, Names inputs,
                 Names variables, Names differentiable)
      : engine(std::move(owner)),
        inputs_(std::move(inputs)),
        variables_(std::move(variables)),
        differentiable_(std::move(differentiable)) {
    Graph graph = GraphRecorder(stored, {}).finish();
    for (Origin& origin : graph.origins) origin.storage = engine->storage();
    engine->run([&](Runtime& runtime) {
      function_ = std::make_unique<Function>(runtime, std::move(graph),
                                             FunctionOptions{.differentiable = differentiable_});
    });
  }
  ModuleFunction(const ModuleFunction&) = delete;
  ModuleFunction& operator=(const ModuleFunction&) = delete;
  ~ModuleFunction() {
    engine->run([&](Runtime& runtime) {
      function_.reset();
      for (const std::string& name : variables_) runtime.variables.erase(name);
    });
  }

  Frame forward(const Pointers& variables, const Pointers& inputs, const Pointers& outputs) {
    std::optional<Frame> frame;
    engine->run([&](Runtime&) {
      adopt(variables);
      frame.emplace(function_->forward(views(inputs_, inputs), output_views(outputs)));
    });
    return std::move(*frame);  // NOLINT(bugprone-unchecked-optional-access)
  }

  void backward(Frame& frame, bool keeps_frame, const Pointers& variables,
                const Pointers& output_gradients, const Pointers& gradients) {
    engine->run([&](Runtime&) {
      adopt(variables);
      function_->backward(keeps_frame ? function_->copy(frame) : std::move(frame),
                          output_views(output_gradients), views(differentiable_, gradients));
    });
  }

  void release_frames() {
    engine->run([&](Runtime&) { function_->release_frames(); });
  }

  /// Of one frame, and of the arena that all functions share.
  std::tuple<Index, Index> bytes() const {
    const Program& program = function_->program();
    return {program.frame.cpu, program.arenas.cpu};
  }

  const std::shared_ptr<ModuleEngine> engine;

 private:
  void adopt(const Pointers& pointers) {
    if (pointers == adopted_) return;
    ensure(pointers.size() == variables_.size(), "each variable needs an address");
    for (int i = 0; i < count_of(pointers); ++i) {
      const std::string& name = variables_[i];
      function_->adopt(name, {function_->dtype(name), function_->sharding(name).shape},
                       {memory_at(pointers[i]), [](std::byte*) {}});
    }
    adopted_ = pointers;
  }

  Tensors views(const Names& names, const Pointers& pointers) const {
    ensure(pointers.size() == names.size(), "each tensor needs an address");
    Tensors all;
    for (int i = 0; i < count_of(names); ++i)
      all[names[i]] = {memory_at(pointers[i]), function_->dtype(names[i]),
                       function_->sharding(names[i]).shape};
    return all;
  }

  std::vector<TensorView> output_views(const Pointers& pointers) const {
    std::vector<TensorView> all(pointers.size());
    for (int i = 0; i < count_of(all); ++i)
      all[i] = {memory_at(pointers[i]), function_->output_dtype(i),
                function_->output_sharding(i).shape};
    return all;
  }

  Names inputs_;
  Names variables_;
  Names differentiable_;
  Pointers adopted_;
  std::unique_ptr<Function> function_;
};

/// A frame that any thread may drop.
struct ModuleFrame {
  ModuleFrame(std::shared_ptr<ModuleEngine> owner, Frame&& kept)
      : engine(std::move(owner)), frame(std::move(kept)) {}
  ModuleFrame(const ModuleFrame&) = delete;
  ModuleFrame& operator=(const ModuleFrame&) = delete;
  ~ModuleFrame() {
    const std::scoped_lock lock(engine->mutex);
    const Frame dropped = std::move(frame);
  }

  std::shared_ptr<ModuleEngine> engine;
  Frame frame;
};

using HostArray = nb::ndarray<nb::numpy>;
using PythonFunction = std::function<void(std::vector<HostArray>, HostArray)>;

HostArray host_array(const HostTensor& tensor) {
  const std::vector<std::size_t> shape(tensor.type.shape.begin(), tensor.type.shape.end());
  // With an owner, nanobind passes the memory itself.
  const nb::capsule owner(tensor.data, [](void*) noexcept {});
  return {tensor.data,  shape.size(),
          shape.data(), owner,
          nullptr,      tensor.type.dtype == DType::f64 ? nb::dtype<double>() : nb::dtype<float>()};
}

void register_python_function(const std::string& name, std::optional<PythonFunction> function) {
  if (!function) return register_host_function(name, nullptr);
  register_host_function(name,
                         [call = std::make_shared<PythonFunction>(std::move(*function))](
                             const std::vector<HostTensor>& operands, const HostTensor& result) {
                           const nb::gil_scoped_acquire lock;
                           std::vector<HostArray> arrays;
                           std::ranges::transform(operands, std::back_inserter(arrays), host_array);
                           (*call)(arrays, host_array(result));
                         });
}

}  // namespace

void bind_modules(nb::module_& module) {
  nb::class_<ModuleEngine>(module, "ModuleEngine").def(nb::init<int, std::string, bool>());
  nb::class_<ModuleFrame>(module, "ModuleFrame");  // NOLINT(bugprone-unused-raii)
  nb::class_<ModuleFunction>(module, "ModuleFunction")
      .def(nb::init<std::shared_ptr<ModuleEngine>, std::string, Names, Names, Names>(), Unlocked())
      .def(
          "forward",
          [](ModuleFunction& self, const Pointers& variables, const Pointers& inputs,
             const Pointers& outputs) {
            return new ModuleFrame(self.engine, self.forward(variables, inputs, outputs));
          },
          Unlocked())
      .def(
          "backward",
          [](ModuleFunction& self, ModuleFrame& frame, bool keeps_frame, const Pointers& variables,
             const Pointers& output_gradients, const Pointers& gradients) {
            self.backward(frame.frame, keeps_frame, variables, output_gradients, gradients);
          },
          Unlocked())
      .def("release_frames", &ModuleFunction::release_frames, Unlocked())
      .def("bytes", &ModuleFunction::bytes);
  module.def("register_host_function", &register_python_function, nb::arg(), nb::arg().none());
}

}  // namespace tilewise
