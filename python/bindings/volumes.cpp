// Lazy arrays over files, and over Python's functions.

#include <nanobind/stl/array.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>

#include "bindings.hpp"
#include "inference/interpolation.hpp"
#include "inference/tile_store.hpp"
#include "io/formats/volume_file.hpp"

namespace tilewise {
namespace {

using Ranges = std::vector<std::pair<Index, Index>>;
using FloatArray = nb::ndarray<const float, nb::device::cpu>;

Box box_of_ranges(const Ranges& ranges) {
  Box box;
  for (const auto& [begin, end] : ranges) box.push_back({begin, end});
  return box;
}

Volume volume_of_function(std::string name, Shape shape,
                          const std::function<FloatArray(const Ranges&)>& read) {
  return {std::move(name), std::move(shape), [read](const Box& box, const Landing& landing) {
            Ranges ranges;
            for (const auto [begin, end] : box) ranges.emplace_back(begin, end);
            const FloatArray values = read(ranges);
            ensure(Shape(values.shape_ptr(), values.shape_ptr() + values.ndim()) == shape_of(box),
                   "a function gives another box");
            decode({}, reinterpret_cast<const std::byte*>(values.data()),
                   {values.stride_ptr(), values.stride_ptr() + values.ndim()}, shape_of(box),
                   landing);
          }};
}

}  // namespace

void bind_volumes(nb::module_& module) {
  nb::class_<Geometry>(module, "Geometry")
      .def_ro("axes", &Geometry::axes)
      .def_ro("spacing", &Geometry::spacing)
      .def_ro("is_oriented", &Geometry::is_oriented)
      .def_prop_ro("steps", [](const Geometry& self) { return self.affine.steps; })
      .def_prop_ro("origin", [](const Geometry& self) { return self.affine.origin; });
  nb::class_<Volume>(module, "Volume")
      .def_static("of_function", &volume_of_function)
      .def_ro("name", &Volume::name)
      .def_ro("shape", &Volume::shape)
      .def("rearranged",
           [](const Volume& self, const Axes& axes) { return rearranged(self, axes); })
      .def("framed", [](const Volume& self,
                        const Ranges& frame) { return framed(self, box_of_ranges(frame), 0); })
      .def("resized", [](const Volume& self, const Shape& shape,
                         const Axes& orders) { return resized(self, shape, orders); })
      .def(
          "staged", [](const Volume& self) { return staged(self); }, Unlocked())
      .def(
          "without_nan",
          [](const Volume& self, std::optional<double> replacement) {
            return changed(self, [=, name = self.name](double x) {
              if (!std::isnan(x)) return x;
              if (!replacement) reject("{} has a NaN. Mend it, or pass replace_nan=0.", name);
              return *replacement;
            });
          },
          nb::arg().none())
      .def("view", [](const Volume& self, const Ranges& ranges, const Shape& shape) {
        const Box box = box_of_ranges(ranges);
        return VolumeView{framed(self, box, 0), shape,
                          fmt::format("{} {} {}", self.name, corner_of(box), shape_of(box))};
      });
  nb::class_<VolumeView>(module, "VolumeView")
      .def(
          "read_into",
          [](const VolumeView& self, std::uintptr_t target) {
            self.read(whole_box(self.shape), memory_at(target));
          },
          Unlocked());
  module.def(
      "open_scan",
      [](const std::string& path, const std::string& key) {
        const Scan scan = open_scan(path, key, "key=");
        return std::pair(scan.volume, scan.geometry);
      },
      Unlocked());
  nb::class_<TileStore>(module, "TileStore")
      .def_static(
          "make",
          [](const std::string& name, const Shape& shape, bool holds_bytes) {
            return std::make_shared<TileStore>(name, shape,
                                               holds_bytes ? Encoding{'u', 1} : Encoding());
          },
          Unlocked())
      .def(
          "put",
          [](TileStore& self, const Ranges& ranges, std::uintptr_t values) {
            const Box box = box_of_ranges(ranges);
            self.put(box,
                     std::span(reinterpret_cast<const float*>(memory_at(values)), volume(box)));
          },
          Unlocked())
      .def(
          "put_volume",
          [](TileStore& self, const Volume& source, Index index) {
            for_each_slab(whole_box(source.shape), source.order, Index{1} << 21,
                          [&](const Box& slab) {
                            Box place = slab;
                            place[0] = {index, index + 1};
                            self.put(place, source.values<float>(slab));
                          });
          },
          Unlocked())
      .def("volume", &TileStore::volume);
}

}  // namespace tilewise
