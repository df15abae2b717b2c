#include "api/session.hpp"
#include "bindings.hpp"

namespace tilewise {
namespace {

using namespace nb::literals;

using AnyArray = nb::ndarray<nb::ro, nb::device::cpu>;
using Arrays = std::map<std::string, AnyArray>;

ArrayView view_of(const AnyArray& array) {
  using Code = nb::dlpack::dtype_code;
  static const std::map<Code, char> kinds = {
      {Code::Int, 'i'}, {Code::UInt, 'u'}, {Code::Float, 'f'}, {Code::Bool, 'b'}};
  const auto kind = kinds.find(static_cast<Code>(array.dtype().code));
  return {array.data(),
          {array.shape_ptr(), array.shape_ptr() + array.ndim()},
          fmt::format("{}{}", kind == kinds.end() ? '?' : kind->second, array.itemsize()),
          {array.stride_ptr(), array.stride_ptr() + array.ndim()},
          std::make_shared<AnyArray>(array)};
}

Fields fields_of(const Arrays& arrays) {
  Fields fields;
  for (const auto& [name, array] : arrays) fields[name] = view_of(array);
  return fields;
}

/// Runs `make` without the lock, and hands its memory to NumPy.
nb::ndarray<nb::numpy> as_array(const std::function<Tensor()>& make) {
  auto tensor = std::make_unique<Tensor>();
  {
    const nb::gil_scoped_release unlocked;
    *tensor = make();
  }
  const std::vector<std::size_t> shape(tensor->shape.begin(), tensor->shape.end());
  const auto dtype = tensor->dtype == DType::f32 ? nb::dtype<float>() : nb::dtype<double>();
  void* const data = tensor->bytes.data();
  const nb::capsule owner(tensor.release(),
                          [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  return {data, shape.size(), shape.data(), owner, nullptr, dtype};
}

void bind_requests(nb::module_& module) {
  nb::class_<Progress>(module, "Progress")
      .def_ro("epoch", &Progress::epoch)
      .def_ro("epochs", &Progress::epochs)
      .def_ro("step", &Progress::step)
      .def_ro("steps", &Progress::steps)
      .def_ro("loss", &Progress::loss)
      .def_ro("samples_per_second", &Progress::samples_per_second);

  nb::class_<ArrayView>(module, "ArrayView")
      .def_static("in_memory", &view_of)
      .def_static(
          "in_storage",
          [](const Shape& shape, const std::function<AnyArray(const Shape&, const Shape&)>& read) {
            return ArrayView{.shape = shape,
                             .read_box = [read](const Shape& begin, const Shape& end) {
                               return view_of(read(begin, end));
                             }};
          });

  nb::class_<Samples>(module, "Samples")
      .def_rw("identity", &Samples::identity)
      .def_static("from_arrays", [](const Fields& arrays) { return Samples{arrays}; })
      .def_static("from_function",
                  [](Index size, const std::function<Arrays(Index, std::uint64_t)>& fetch) {
                    return Samples{{}, size, [fetch](Index index, std::uint64_t seed) {
                                     return fields_of(fetch(index, seed));
                                   }};
                  });

  nb::class_<Listener>(module, "Listener")
      .def("__init__", [](Listener* self) { new (self) Listener{.poll = check_signals}; })
      .def_rw("line", &Listener::line)
      .def_rw("notice", &Listener::notice)
      .def_rw("progress", &Listener::progress)
      .def_rw("fraction", &Listener::fraction)
      .def_rw("end_of_pass", &Listener::pass);

  nb::class_<Request>(module, "Request")
      .def(nb::init<std::string, std::vector<std::string>, std::map<std::string, Samples>,
                    Listener>(),
           "experiment"_a, "flags"_a, "data"_a, "listener"_a);
}

}  // namespace

void bind_sessions(nb::module_& module) {
  bind_requests(module);
  nb::class_<Session>(module, "Session")
      .def(nb::init())
      .def("train", &Session::train, Unlocked())
      .def("predict",
           [](Session& self, const Request& request, const std::string& layer) {
             return as_array([&] { return self.predict(request, layer); });
           })
      .def("initialize", &Session::initialize, Unlocked())
      .def("weights",
           [](Session& self, const std::string& name) {
             return as_array([&] { return self.weights(name); });
           })
      .def(
          "set_weights",
          [](Session& self, const std::string& name, const AnyArray& values) {
            self.set_weights(name, view_of(values));
          },
          Unlocked())
      .def("forget_optimizer", &Session::forget_optimizer)
      .def("steps", &Session::steps)
      .def("training_reader", &Session::training_reader)
      .def("save", &Session::save, Unlocked())
      .def("load", &Session::load, Unlocked())
      .def_static("plan", &Session::plan, Unlocked())
      .def_static("outline", &Session::outline, Unlocked())
      .def_rw("notes", &Session::notes);
}

}  // namespace tilewise
