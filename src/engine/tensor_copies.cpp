#include "engine/tensor_copies.hpp"

#include "backend/nest.hpp"
#include "geometry/box_copy.hpp"

namespace tilewise {
namespace {

/// Between a box of a row-major tensor and dense memory, in as few calls as there can be.
void copy_box_on_gpu(gpu::Driver& driver, std::byte* target, const std::byte* source,
                     bool writes_tensor, const Shape& shape, const Layout& box) {
  if (volume(box.box) == 0) return;
  const AxisOrder order = row_major_order(box.rank());
  const Layout whole = Layout::dense(box.dtype, whole_box(shape), order);
  const Layout dense = Layout::dense(box.dtype, box.box, order);
  const Layout part{box.dtype, box.box, whole.strides};
  const Index size = size_of(box.dtype);
  const Index first = whole.offset_of(box.box) * size;
  writes_tensor ? void(target += first) : void(source += first);
  Nest nest = make_nest(box.shape(), order,
                        writes_tensor ? std::vector{part, dense} : std::vector{dense, part});
  const Index bytes = (nest.back().strides == Strides{1, 1} ? take_loop(nest).extent : 1) * size;
  const Loop rows = take_loop(nest);
  for (Index trip = 0; trip < trip_count(nest); ++trip) {
    driver.copy_rows(target + offset_at(nest, 0, trip) * size, rows.strides[0] * size,
                     source + offset_at(nest, 1, trip) * size, rows.strides[1] * size, bytes,
                     rows.extent);
  }
}

}  // namespace

Feeder feeder_for(const Tensors& views, gpu::Driver* driver) {
  return [&views, driver](const std::string& name, const Shape& shape, const Layout& box,
                          std::byte* target) {
    const TensorView& view = views.at(name);
    const auto* data = static_cast<const std::byte*>(view.data);
    std::vector<std::byte> on_host(view.read && driver != nullptr ? box.bytes() : 0);
    if (view.read) {
      view.read(box, driver == nullptr ? target : on_host.data());
      if (driver != nullptr)
        driver->copy(gpu::Stream::compute, target, on_host.data(), box.bytes());
    } else if (volume(box.box) == entries(view.shape)) {
      // A shard is fed as it is. Only an input that is not sharded is read in parts.
      driver == nullptr ? void(std::copy_n(data, box.bytes(), target))
                        : driver->copy(gpu::Stream::compute, target, data, box.bytes());
    } else {
      driver == nullptr ? copy_from_box(data, shape, box.box, size_of(box.dtype), target)
                        : copy_box_on_gpu(*driver, target, data, false, shape, box);
    }
  };
}

OutputSink sink_for(const TensorView& target, gpu::Driver* driver) {
  return [&target, driver](const Layout& layout, const std::byte* data) {
    auto* tensor = static_cast<std::byte*>(target.data);
    if (target.write) {
      target.write(layout, data);
    } else if (layout.shape() == target.shape) {
      driver == nullptr ? void(std::copy_n(data, layout.bytes(), tensor))
                        : driver->copy(gpu::Stream::compute, tensor, data, layout.bytes());
    } else {
      driver == nullptr ? copy_to_box(tensor, target.shape, layout.box, size_of(layout.dtype), data)
                        : copy_box_on_gpu(*driver, tensor, data, true, target.shape, layout);
    }
  };
}

}  // namespace tilewise
