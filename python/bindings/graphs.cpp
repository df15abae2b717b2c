#include "bindings.hpp"
#include "engine/engine.hpp"
#include "engine/host.hpp"
#include "engine/recorder.hpp"
#include "engine/world.hpp"
#include "ops/parameter.hpp"

namespace tilewise {
namespace {

/// Python checks that they may be written, where they are.
using DenseArray = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
using DenseArrays = std::map<std::string, DenseArray>;
/// The name of a type, and a shape.
using Description = std::tuple<std::string, Shape>;

Description describe(DType dtype, const Shape& shape) {
  return {dtype_names[static_cast<int>(dtype)], shape};
}

TensorView tensor_view(const DenseArray& array) {
  for (int code = 0; code < count_of(dtype_names); ++code) {
    const auto dtype = static_cast<DType>(code);
    if (!is_narrow(dtype) &&
        with_any_type(dtype, [&]<class T>() { return array.dtype() == nb::dtype<T>(); }))
      return {const_cast<void*>(array.data()),
              dtype,
              {array.shape_ptr(), array.shape_ptr() + array.ndim()}};
  }
  reject("an array has a type that no tensor has.");
}

std::vector<TensorView> tensor_views(const std::vector<std::optional<DenseArray>>& arrays) {
  std::vector<TensorView> views;
  views.reserve(arrays.size());
  for (const auto& array : arrays) views.push_back(array ? tensor_view(*array) : TensorView());
  return views;
}

Tensors tensor_views(const DenseArrays& arrays) {
  Tensors views;
  for (const auto& [name, array] : arrays) views[name] = tensor_view(array);
  return views;
}

Mesh mesh_of(const std::map<std::string, int>& split, int ranks) {
  if (split.empty()) return {.sample = ranks};
  Mesh mesh;
  double product = 1;
  for (const auto& [name, parts] : split) {
    const auto* const axis = std::ranges::find(mesh_axis_names, name);
    if (axis == mesh_axis_names.end() || parts < 1)
      reject("the split {}={} needs a count of 1 or more, and one of the axes {}.", name, parts,
             fmt::join(mesh_axis_names, ", "));
    product *= mesh[static_cast<int>(axis - mesh_axis_names.begin())] = parts;
  }
  if (product != ranks) reject("the split has {} rank(s), but the job has {}.", product, ranks);
  return mesh;
}

/// A function on the job's ranks, each of which passes and gets whole tensors.
class JobFunction {
 public:
  JobFunction(const std::string& stored, const Names& differentiable,
              const std::map<std::string, int>& split, std::optional<int> threads)
      : wanted_threads_(threads), identity_(fmt::format("{}{}{}", stored, differentiable, split)) {
    if (threads && (*threads < 1 || *threads > max_threads))
      reject("threads is {}. Use 1 to {}.", *threads, max_threads);
    identity_ = std::to_string(std::hash<std::string>()(identity_));
    together("compiling a graph", [&](int count) {
      const Mesh mesh = mesh_of(split, world_.ranks().size());
      Graph graph = GraphRecorder(stored, {}, mesh).finish();
      FunctionOptions options{.differentiable = differentiable};
      for (const Node& node : graph.nodes) {
        if (const auto* state = op_as<Variable>(node))
          options.shardings[state->name] = {mesh.flat()};
      }
      engine_ =
          std::make_unique<Engine>(world_.ranks(), DeviceOptions{.threads = count}, world_.place);
      function_ = std::make_unique<Function>(engine_->runtime(), std::move(graph), options);
    });
  }

  Function& function() { return *function_; }

  void adopt(const std::string& name, const DenseArray& array) {
    const TensorView view = tensor_view(array);
    together("adopting a variable", [&](int) {
      function_->adopt(name, {view.dtype, view.shape},
                       {std::make_shared<DenseArray>(array), static_cast<std::byte*>(view.data)});
    });
  }

  /// Runs `body(threads)` once all ranks have come.
  void together(const std::string& title, const std::function<void(int)>& body) {
    world_.call(title, identity_, [&] {
      const int threads = set_up_threads(world_.neighbours, world_.place, wanted_threads_, false);
      wanted_threads_ = threads;
      use_threads(threads);
      body(threads);
    });
  }

 private:
  World& world_ = World::get();
  std::optional<int> wanted_threads_;
  std::string identity_;
  std::unique_ptr<Engine> engine_;
  std::unique_ptr<Function> function_;
};

void bind_function(nb::module_& module) {
  using Listed = std::vector<std::optional<DenseArray>>;
  nb::class_<Frame>(module, "Frame");  // NOLINT(bugprone-unused-raii)
  nb::class_<JobFunction>(module, "Function")
      .def(nb::init<std::string, Names, std::map<std::string, int>, std::optional<int>>(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), Unlocked())
      .def("type",
           [](JobFunction& self, const std::string& name) {
             return describe(self.function().dtype(name), self.function().sharding(name).shape);
           })
      .def("output_types",
           [](JobFunction& self) {
             const Function& function = self.function();
             std::vector<Description> types(function.output_count());
             for (int i = 0; i < count_of(types); ++i)
               types[i] = describe(function.output_dtype(i), function.output_sharding(i).shape);
             return types;
           })
      .def("adopt", &JobFunction::adopt, nb::arg(), nb::arg().noconvert(), Unlocked())
      .def(
          "forward",
          [](JobFunction& self, const DenseArrays& inputs, const Listed& outputs) {
            std::unique_ptr<Frame> frame;
            self.together("running a forward pass", [&](int) {
              frame = std::make_unique<Frame>(
                  self.function().forward(tensor_views(inputs), tensor_views(outputs)));
            });
            return frame.release();
          },
          nb::keep_alive<0, 1>(), Unlocked())
      .def(
          "backward",
          [](JobFunction& self, Frame& frame, const Listed& output_gradients,
             const DenseArrays& gradients) {
            self.together("running a backward pass", [&](int) {
              self.function().backward(std::move(frame), tensor_views(output_gradients),
                                       tensor_views(gradients));
            });
          },
          Unlocked());
}

}  // namespace

void bind_graphs(nb::module_& module) {
  module.def("builders", [] {
    nlohmann::json all;
    for (const Builder& builder : builders()) {
      nlohmann::json& entry = all[builder.name] = {{"summary", builder.summary},
                                                   {"takes_graph", builder.takes_graph},
                                                   {"defaults", nlohmann::json::object()}};
      for (const auto& [name, fallback] : builder.parameters) {
        entry["parameters"].push_back(name);
        if (fallback) entry["defaults"][name] = *fallback;
      }
    }
    return all.dump();
  });
  nb::class_<GraphRecorder>(module, "GraphRecorder")
      .def(nb::init())
      .def(nb::init<std::string_view, GraphRecorder::Sizes>())
      .def("define_size", &GraphRecorder::define_size)
      .def("call", &GraphRecorder::call)
      .def("type",
           [](const GraphRecorder& self, int tensor) {
             return describe(self.type(tensor).dtype, self.type(tensor).shape);
           })
      .def("dump", &GraphRecorder::dump);
  bind_function(module);
}

}  // namespace tilewise
