#include <nanobind/stl/array.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/variant.h>

#include "backend/cpu/threads.hpp"
#include "base/installation.hpp"
#include "base/text.hpp"
#include "bindings.hpp"
#include "engine/host.hpp"
#include "engine/module_function.hpp"
#include "engine/world.hpp"
#include "inference/tile_store.hpp"

namespace tilewise {
namespace {

using Pointers = std::vector<std::uintptr_t>;

ModuleFunction::Addresses addresses_of(const Pointers& pointers) {
  ModuleFunction::Addresses addresses(pointers.size());
  std::ranges::transform(pointers, addresses.begin(), memory_at);
  return addresses;
}

Mesh mesh_of_sizes(const PerMeshAxis& sizes) {
  Mesh mesh;
  for (int axis = 0; axis < mesh_rank; ++axis) mesh[axis] = sizes[axis];
  return mesh;
}

PerMeshAxis sizes_of_mesh(const Mesh& mesh) {
  PerMeshAxis sizes{};
  for (int axis = 0; axis < mesh_rank; ++axis) sizes[axis] = mesh[axis];
  return sizes;
}

nb::dict dict_of(const GraphReport& report) {
  const auto parts = [](const Split& split, const Shape& shape) {
    Axes counts;
    for (int axis = 0; axis < count_of(shape); ++axis) counts.push_back(split.parts(axis));
    return counts;
  };
  nb::list origins;
  for (const auto& [name, seconds, bytes] : report.origins)
    origins.append(nb::make_tuple(name, seconds, bytes));
  nb::list movements;
  for (const Movement& one : report.movements) {
    movements.append(nb::make_tuple(
        name_of(one.kind), report.origins[one.origin].name, one.phase != Phase::forward, one.shape,
        parts(one.from, one.shape), parts(one.to, one.shape), one.bytes));
  }
  nb::dict all;
  all["bytes"] = report.bytes;
  all["frame_bytes"] = report.frame_bytes;
  all["variable_bytes"] = report.variable_bytes;
  all["scratch_bytes"] = report.scratch_bytes;
  all["moved_bytes"] = report.moved_bytes;
  all["seconds"] = report.time.total();
  all["communicating"] = report.time.communicating;
  all["gpu_launches"] = report.gpu.launches;
  all["gpu_bytes"] = report.gpu.bytes;
  all["gpu_convolution_bytes"] = report.gpu.convolution_bytes;
  all["origins"] = origins;
  all["movements"] = movements;
  return all;
}

/// `allocate(gpu, bytes)` returns an address, its stream, and the object that owns the memory.
gpu::Allocator allocator_of(nb::object allocate) {
  if (allocate.is_none()) return {};
  // Any thread may drop the last reference.
  const auto shared = [](nb::object object) {
    return std::shared_ptr<nb::object>(new nb::object(std::move(object)), [](nb::object* own) {
      const nb::gil_scoped_acquire lock;
      delete own;
    });
  };
  return [shared, function = shared(std::move(allocate))](int gpu, Index bytes) {
    const nb::gil_scoped_acquire lock;
    const auto [address, stream, owner] =
        nb::cast<std::tuple<std::uintptr_t, gpu::ForeignStream, nb::object>>(
            (*function)(gpu, bytes));
    return gpu::Block{Memory(shared(owner), memory_at(address)), stream};
  };
}

void bind_planning(nb::module_& module) {
  nb::class_<ModuleOptions>(module, "ModuleOptions")
      .def("__init__",
           [](ModuleOptions* self, int ranks, bool joins_job, int threads,
              const std::string& storage, bool exact_convolution) {
             new (self) ModuleOptions{ranks,
                                      joins_job,
                                      static_cast<DType>(index_among(dtype_names, storage)),
                                      {.threads = threads, .exact_convolution = exact_convolution}};
           })
      .def("use_gpu", [](ModuleOptions& self, int first, bool tf32_in_convolutions,
                         bool tf32_in_products, bool tunes_convolutions) {
        self.first_gpu = first;
        self.devices.uses_cpu = false;
        self.devices.uses_gpu = true;
        self.devices.tf32 = {tf32_in_convolutions, tf32_in_products};
        self.devices.tunes_convolutions = tunes_convolutions;
      });
  nb::class_<ModuleGraph>(module, "ModuleGraph")
      .def(nb::init<std::string, Names, Names, Names, std::string>())
      .def_ro("stored", &ModuleGraph::stored)
      .def_ro("differentiable", &ModuleGraph::differentiable)
      .def_ro("sharded_input", &ModuleGraph::sharded_input);
  nb::class_<ModuleStrategy>(module, "ModuleStrategy")
      .def(
          "__init__",
          [](ModuleStrategy* self, const PerMeshAxis& mesh, std::optional<Index> budget,
             std::optional<Index> arena) {
            new (self) ModuleStrategy{mesh_of_sizes(mesh), budget, arena};
          },
          nb::arg(), nb::arg().none() = nb::none(), nb::arg().none() = nb::none())
      .def_ro("out_of_core_bytes", &ModuleStrategy::out_of_core_bytes)
      .def_ro("budget", &ModuleStrategy::budget)
      .def_prop_ro("mesh", [](const ModuleStrategy& self) { return sizes_of_mesh(self.mesh); });
  nb::class_<ModulePlanner>(module, "ModulePlanner")
      .def(
          "__init__",
          [](ModulePlanner* self, const ModuleGraph& graph, const ModuleOptions& options) {
            const ThreadLoan loan;
            new (self) ModulePlanner(graph, options);
          },
          Unlocked())
      .def(
          "choose",
          [](const ModulePlanner& self, const std::optional<PerMeshAxis>& mesh,
             std::optional<Index> room) {
            const ThreadLoan loan;
            return self.choose(mesh ? std::optional(mesh_of_sizes(*mesh)) : std::nullopt, room);
          },
          nb::arg().none(), nb::arg().none(), Unlocked())
      .def(
          "has_step_above",
          [](const ModulePlanner& self, Index room) {
            const ThreadLoan loan;
            return self.has_step_above(room);
          },
          Unlocked())
      .def(
          "choose_tiles",
          [](const ModulePlanner& self, Index room) {
            const ThreadLoan loan;
            return self.choose_tiles(room);
          },
          Unlocked())
      .def("compile_for", &ModulePlanner::compile_for, Unlocked())
      .def("report", [](const ModulePlanner& self, const ModuleStrategy& strategy) {
        return dict_of([&] {
          const nb::gil_scoped_release unlocked;
          const ThreadLoan loan;
          return self.report(strategy);
        }());
      });
  module.def("library_path", [] { return nb::bytes(own_library().c_str()); });
  module.def("parse_bytes", &parse_bytes);
  module.def("format_bytes", [](Index bytes) { return format_bytes(bytes); });
  module.def("numa_nodes", [] { return numa_nodes().size(); });
}

}  // namespace

void bind_modules(nb::module_& module) {
  bind_planning(module);
  nb::class_<ModuleEngine>(module, "ModuleEngine")
      .def(
          "__init__",
          [](ModuleEngine* self, const ModuleOptions& options, nb::object allocate) {
            const gpu::Allocator allocator = allocator_of(std::move(allocate));
            const nb::gil_scoped_release unlocked;
            new (self) ModuleEngine(options, check_signals, allocator);
          },
          nb::arg(), nb::arg().none() = nb::none())
      .def("take_notices", &ModuleEngine::take_notices, Unlocked())
      .def_rw("on_progress", &ModuleEngine::on_progress, nb::for_setter(nb::arg().none()));
  nb::class_<ModuleFrame>(module, "ModuleFrame");  // NOLINT(bugprone-unused-raii)
  nb::class_<ModuleFunction>(module, "ModuleFunction")
      .def(nb::init<std::shared_ptr<ModuleEngine>, ModuleGraph, ModuleStrategy>(), Unlocked())
      .def(
          "forward",
          [](ModuleFunction& self, const Pointers& variables, const Pointers& inputs,
             const std::map<int, const VolumeView*>& files, const Pointers& outputs,
             TileStore* store, gpu::ForeignStream stream) {
            std::map<int, ModuleFunction::LazyInput> lazy;
            for (const auto& [number, view] : files) {
              lazy[number] = {
                  [view](const Layout& box, std::byte* target) { view->read(box.box, target); },
                  view->identity};
            }
            std::map<int, OutputSink> sinks;
            if (store != nullptr) {
              sinks[0] = [store](const Layout& tile, const std::byte* entries) {
                store->put(tile.box,
                           std::span(reinterpret_cast<const float*>(entries), volume(tile.box)));
              };
            }
            return self.forward(addresses_of(variables), addresses_of(inputs), lazy,
                                addresses_of(outputs), sinks, stream);
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), Unlocked())
      .def(
          "backward",
          [](ModuleFunction& self, ModuleFrame& frame, bool keeps_frame, const Pointers& variables,
             const Pointers& output_gradients, const Pointers& gradients,
             gpu::ForeignStream stream) {
            self.backward(frame, keeps_frame, addresses_of(variables),
                          addresses_of(output_gradients), addresses_of(gradients), stream);
          },
          Unlocked())
      .def("release_frames", &ModuleFunction::release_frames, Unlocked())
      .def("bytes", &ModuleFunction::bytes)
      .def("busy_threads", &ModuleFunction::busy_threads);
  module.def(
      "broadcast",
      [](const std::vector<std::pair<std::uintptr_t, std::size_t>>& tensors) {
        std::vector<std::span<std::byte>> pieces(tensors.size());
        std::ranges::transform(tensors, pieces.begin(), [](const auto& tensor) {
          return std::span(memory_at(tensor.first), tensor.second);
        });
        broadcast_in_job(pieces);
      },
      Unlocked());
  module.def(
      "threads_in_job", [] { return share_of_cores(World::get().neighbours, World::get().place); },
      Unlocked());
}

}  // namespace tilewise
