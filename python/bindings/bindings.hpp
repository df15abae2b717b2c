#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "io/volume.hpp"

namespace tilewise {

namespace nb = nanobind;

/// The engine's threads take the lock when they call Python.
using Unlocked = nb::call_guard<nb::gil_scoped_release>;

/// Runs Python's signal handlers, and throws what they raise.
inline void check_signals() {
  const nb::gil_scoped_acquire lock;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

inline std::byte* memory_at(std::uintptr_t pointer) {
  return reinterpret_cast<std::byte*>(pointer);  // NOLINT(performance-no-int-to-ptr)
}

/// A box of a volume, with axes of extent 1 dropped or added.
struct VolumeView {
  Volume source;
  Shape shape;
  std::string identity;

  void read(const Box& box, std::byte* target) const {
    if (volume(box) > 0)
      read_reshaped(source, shape, box, std::span(reinterpret_cast<float*>(target), volume(box)));
  }
};

/// Experiments: `Session` and its requests.
void bind_sessions(nb::module_& module);
/// The builders, `GraphRecorder` and `Function`.
void bind_graphs(nb::module_& module);
/// The functions and plans of compiled PyTorch modules.
void bind_modules(nb::module_& module);
void bind_volumes(nb::module_& module);
void bind_inference(nb::module_& module);
void bind_host_calls(nb::module_& module);
void bind_watchers(nb::module_& module);

}  // namespace tilewise
