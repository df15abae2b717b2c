// Counts the changes to chosen dictionaries, so that a guard need not read them on each call.

#include "bindings.hpp"

// Python has had these since 3.12, but leaves them out of the limited API's headers.
extern "C" {
int PyDict_AddWatcher(int (*callback)(int event, PyObject*, PyObject*, PyObject*));  // NOLINT
int PyDict_Watch(int watcher, PyObject* dict);                                       // NOLINT
}

namespace tilewise {
namespace {

/// The interpreter's lock protects it.
std::uint64_t dict_changes = 0;

int count_change(int /*event*/, PyObject* /*dict*/, PyObject* /*key*/, PyObject* /*value*/) {
  ++dict_changes;
  return 0;
}

void watch_dicts(const std::vector<nb::dict>& dicts) {
  static const int watcher = PyDict_AddWatcher(count_change);
  for (const nb::dict& dict : dicts) {
    if (watcher < 0 || PyDict_Watch(watcher, dict.ptr()) < 0) throw nb::python_error();
  }
}

}  // namespace

void bind_watchers(nb::module_& module) {
  module.def("watch_dicts", &watch_dicts);
  module.def("dict_changes", [] { return dict_changes; });
}

}  // namespace tilewise
