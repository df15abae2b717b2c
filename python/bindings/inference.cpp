// What `tilewise.predict` is made of.

#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>

#include "api/session.hpp"
#include "backend/cpu/threads.hpp"
#include "bindings.hpp"
#include "engine/world.hpp"
#include "inference/blender.hpp"
#include "inference/prediction_writer.hpp"

namespace tilewise {
namespace {

/// The files of one call. Under a launcher all processes make the same calls, and rank 0 writes.
struct PredictionJob {
  Communicator& ranks;
  bool overwrites;
  Notices notices;
  OutputFiles outputs{overwrites, &notices};
};

struct ThreadedBlender {
  Blender blender;
  int threads;
};

/// Runs `body`, and turns Python's `InputError` into the engine's.
template <class Body> void with_input_errors(const Body& body) {
  try {
    body();
  } catch (const nb::python_error& error) {
    const nb::gil_scoped_acquire lock;
    if (!error.matches(nb::module_::import_("tilewise._engine").attr("InputError"))) throw;
    throw InputError(nb::str(error.value()).c_str());
  }
}

void bind_files(nb::module_& module) {
  nb::class_<PredictionTask>(module, "PredictionTask")
      .def(nb::init<Names, std::string, std::string>())
      .def_ro("inputs", &PredictionTask::inputs)
      .def_ro("output", &PredictionTask::output);
  nb::class_<PredictionFile>(module, "PredictionFile")
      .def(
          "__init__",
          [](PredictionFile* self, const std::string& path, const std::string& key, int space,
             Index channels, const std::string& orientation) {
            new (self) PredictionFile(open_input(path, key, space, channels, orientation));
          },
          Unlocked())
      .def_rw("stack", &PredictionFile::stack, nb::rv_policy::copy)
      .def_ro("path", &PredictionFile::path)
      .def_prop_ro("geometry", &PredictionFile::turned_geometry)
      .def_prop_ro("has_x_first",
                   [](const PredictionFile& self) { return has_x_first(self.format); })
      .def_prop_ro("is_read_in_sequence",
                   [](const PredictionFile& self) { return is_read_in_sequence(self.format); })
      .def("shape_at_spacing", [](const PredictionFile& self, const std::vector<double>& spacing) {
        return shape_at_spacing(self.stack, self.turned_geometry(), spacing);
      });
  nb::class_<PredictionJob>(module, "PredictionJob")
      .def(
          "__init__",
          [](PredictionJob* self, bool joins_job, bool overwrites) {
            new (self)
                PredictionJob{(joins_job ? World::get() : World::alone()).ranks(), overwrites};
          },
          Unlocked())
      .def(
          "list_tasks",
          [](PredictionJob& self, const Names& inputs, const std::string& output,
             const std::string& preview) {
            return list_tasks(self.ranks, inputs, output, preview);
          },
          Unlocked())
      .def(
          "run",
          [](PredictionJob& self, const std::vector<PredictionTask>& tasks,
             const std::string& recipe, const std::function<void(const std::string&)>& say,
             const std::function<void(PredictionTask)>& predict) {
            run_tasks(
                self.ranks, self.outputs, tasks, recipe, self.overwrites, say,
                [&](const PredictionTask& task) { with_input_errors([&] { predict(task); }); });
          },
          Unlocked())
      .def(
          "write",
          [](PredictionJob& self, const PredictionFile& input, const PredictionTask& task,
             const Volume& prediction, Index largest_class) {
            const PredictionType type{
                prediction.shape,
                largest_class < 0 ? Encoding() : encoding_of_classes(largest_class),
                largest_class >= 0};
            PredictionWriter writer(self.ranks, self.outputs, input, task, type, self.notices);
            writer.put_all(prediction);
            writer.finish();
            const std::span notices = self.notices.take_new();
            return std::pair(writer.shape(), Names(notices.begin(), notices.end()));
          },
          Unlocked())
      .def(
          "commit",
          [](PredictionJob& self, const std::string& path,
             const std::function<void(const std::string&)>& write) {
            self.ranks.on_first_rank([&] {
              const Draft draft(path);
              write(draft.path());
              OpenFile(draft.path(), OpenFile::Access::write).finish();
              self.outputs.commit(draft);
            });
          },
          Unlocked());
}

void bind_blending(nb::module_& module) {
  nb::class_<WindowGrid>(module, "WindowGrid")
      .def(nb::init<Shape, std::vector<Position>, std::vector<float>>())
      .def_ro("size", &WindowGrid::size)
      .def_ro("starts", &WindowGrid::starts);
  module.def("sliding_windows", &sliding_windows);
  module.def("mirrorings", &mirrorings);
  module.attr("usual_blending_bytes") = usual_blending_bytes;
  nb::class_<Interpolation>(module, "Interpolation").def(nb::init<Index, Index, int>());
  nb::class_<Readout>(module, "Readout")
      .def(nb::init<std::vector<Interpolation>, std::vector<float>, std::vector<float>, bool,
                    std::vector<float>, bool>());
  nb::class_<ThreadedBlender>(module, "Blender")
      .def(
          "__init__",
          [](ThreadedBlender* self, const WindowGrid& windows, const Readout& readout,
             Index channels, Index passes, Index memory_bytes, TileStore& store, Index sample,
             int threads) {
            new (self) ThreadedBlender{{windows, readout, channels, passes, memory_bytes,
                                        store.shared_from_this(), sample},
                                       threads};
          },
          Unlocked())
      .def(
          "add",
          [](ThreadedBlender& self, std::uintptr_t outputs, const Axes& flips) {
            const ThreadLoan loan;
            use_cpu_threads(self.threads);
            self.blender.add(reinterpret_cast<const float*>(memory_at(outputs)), flips);
          },
          Unlocked());
}

}  // namespace

void bind_inference(nb::module_& module) {
  bind_files(module);
  bind_blending(module);
  module.def("predict_files", &predict_files, Unlocked());
}

}  // namespace tilewise
