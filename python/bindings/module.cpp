// The module tilewise._engine: the C++ API, with arrays and callables.

#include <google/protobuf/descriptor.pb.h>

#include "api/session.hpp"
#include "base/output_files.hpp"
#include "bindings.hpp"
#include "comm/launcher.hpp"
#include "engine/host.hpp"
#include "engine/world.hpp"
#include "proto/experiment.pb.h"
#include "train/stopped.hpp"

namespace tilewise {
namespace {

/// The schema's files, each after those that it imports.
void list_files(const google::protobuf::FileDescriptor& file,
                google::protobuf::FileDescriptorSet& files) {
  const auto is_it = [&](const auto& listed) { return listed.name() == file.name(); };
  if (std::ranges::any_of(files.file(), is_it)) return;
  for (int i = 0; i < file.dependency_count(); ++i) list_files(*file.dependency(i), files);
  file.CopyTo(files.add_file());
}

void bind_world(nb::module_& module) {
  module.def("rank", &world_rank, Unlocked());
  module.def("size", &world_size, Unlocked());
  module.def("leave", &World::leave, Unlocked());
  module.def("abandon", &World::abandon, Unlocked());
  module.def("has_launcher", &has_launcher);
  module.def("output_is_terminal", &output_is_terminal);
}

void bind(nb::module_& module) {
  const nb::exception<InputError> input_error(module, "InputError", PyExc_ValueError);
  nb::register_exception_translator([](const std::exception_ptr& fault, void*) {
    try {
      std::rethrow_exception(fault);
    } catch (const Interrupted& cause) {
      PyErr_SetString(PyExc_KeyboardInterrupt, cause.what());
    }
  });
  // Tracebacks and notebooks keep models alive until the interpreter has gone.
  nb::set_leak_warnings(false);
  module.attr("version") = TILEWISE_VERSION;
  module.def("schema", [] {
    google::protobuf::FileDescriptorSet files;
    list_files(*lbann_data::LbannPB::descriptor()->file(), files);
    const std::string bytes = files.SerializeAsString();
    return nb::bytes(bytes.data(), bytes.size());
  });
  module.def(
      "write_output", [](const std::string& path, const nb::bytes& contents, bool overwrites) {
        OutputFiles(overwrites).write(path, std::string_view(contents.c_str(), contents.size()));
      });
  bind_sessions(module);
  bind_graphs(module);
  bind_volumes(module);
  bind_modules(module);
  bind_inference(module);
  bind_host_calls(module);
  bind_watchers(module);
  bind_world(module);
}

}  // namespace
}  // namespace tilewise

NB_MODULE(_engine, module) { tilewise::bind(module); }
