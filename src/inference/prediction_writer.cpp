#include "inference/prediction_writer.hpp"

#include "inference/preview.hpp"

namespace tilewise {
namespace {

/// Formats whose headers say which axes are those of space.
bool holds_scans(Format format) {
  return has_x_first(format) || format == Format::metaimage || format == Format::tiff ||
         format == Format::ome_zarr;
}

}  // namespace

PredictionWriter::PredictionWriter(Communicator& ranks, const OutputFiles& outputs,
                                   const PredictionFile& input, const PredictionTask& task,
                                   PredictionType type, Notices& notices)
    : ranks_(ranks), outputs_(outputs), input_(input), task_(task), type_(std::move(type)) {
  const Format format = format_to_write(task.output).value_or(Format::npy);
  const Shape& shape = type_.shape;
  const bool is_dense =
      shape.size() > 2 && drop_front(shape, 2) == drop_front(input.stack.shape, 2);
  if (shape.size() == input.stack.shape.size()) back_ = input.reorientation.inverse();
  if (!task.preview.empty() && (!is_dense || shape.size() < 4 || shape.size() > 5))
    reject(
        "a preview needs a prediction for each pixel or voxel, but that for '{}' has the shape {}.",
        input.path, format_shape(drop_front(shape)));

  axes_ = axis_range(2, count_of(shape));
  if (input.has_sample_axis) axes_.insert(axes_.begin(), 0);
  if (holds_scans(format) && input.names_axes && is_dense &&
      has_x_first(format) != has_x_first(input.format))
    std::ranges::reverse(axes_);
  const int space = count_of(axes_);
  const bool keeps_channels =
      shape[1] > 1 || !(type_.has_classes || (is_dense && !input.has_channel_axis));
  const bool has_channels_first = format == Format::tiff || format == Format::ome_zarr;
  if (keeps_channels && holds_scans(format)) {
    axes_.insert(has_channels_first ? axes_.begin() : axes_.end(), 1);
  } else if (keeps_channels) {
    const bool is_last = input.names_axes ? is_nifti(input.format) : input.has_channels_last;
    axes_.insert(is_last ? axes_.end() : axes_.begin() + (input.has_sample_axis ? 1 : 0), 1);
  }
  if (axes_.empty()) axes_ = {0};
  written_shape_ = select(back_.apply(shape), axes_);

  VolumeHeader header{written_shape_, type_.encoding, {}, "", task.recipe};
  if (holds_scans(format)) {
    // A stack of 2-D slices is a volume again.
    const bool keeps_grid = is_dense && space <= 3;
    if ((!keeps_grid && input.geometry && input.geometry->is_oriented) ||
        (!is_nifti(format) && (space < 2 || space > 3)))
      reject(
          "the prediction for '{}' has the shape {}, so it does not lie on that file's voxels, and "
          "{} would show it in the wrong place. Write .npy, .h5 or .zarr.",
          input.path, format_shape(written_shape_), is_nifti(format) ? "NIfTI" : "that format");
    if (keeps_grid && input.geometry) header.geometry = input.geometry->rearranged(axes_);
    if (keeps_grid && is_nifti(format) && is_nifti(input.format)) header.like = input.path;
    if (!header.geometry || count_of(header.geometry->axes) < space) {
      const int first = has_channels_first && keeps_channels ? 1 : 0;
      const Axes own = axis_range(first, first + std::min(space, 3));
      header.geometry = has_x_first(format) ? Geometry{own}
                                            : Geometry::of_grid(own, std::vector(own.size(), 0.0));
      if (!is_nifti(input.format))
        notices.add(
            "the input has no geometry, so the prediction has voxels of size 1 and no orientation");
    }
  }
  writer_ = std::make_unique<VolumeWriter>(ranks, outputs, task.output, std::move(header));
}

void PredictionWriter::put(const Volume& tile, const Box& box) {
  const bool is_empty = volume(box) == 0;
  writer_->put(rearranged(back_.apply(tile), axes_),
               is_empty ? Box(1) : select(back_.apply(box, type_.shape), axes_));
  if (task_.preview.empty()) return;
  ranks_.on_first_rank([&] {
    if (!class_tiles_)
      class_tiles_ = std::make_shared<TileStore>(task_.output, type_.shape, type_.encoding);
  });
  gather_tiles(ranks_, tile, box, std::bind_front(&TileStore::put, class_tiles_));
}

void PredictionWriter::put_all(const Volume& prediction) {
  classes_ = prediction;
  writer_->put_all(ranks_.rank() == 0 ? rearranged(back_.apply(prediction), axes_) : prediction);
}

void PredictionWriter::finish() {
  writer_->finish();
  if (task_.preview.empty()) return;
  ranks_.on_first_rank([&] {
    if (class_tiles_) classes_ = class_tiles_->volume();
    Volume scan = input_.stack;
    Volume classes = type_.has_classes ? classes_ : classes_of(classes_);
    std::optional<Geometry> geometry = input_.turned_geometry();
    if (scan.shape.size() == 4 && input_.has_sample_axis) {
      const Axes as_volume = {new_axis, 1, 0, 2, 3};
      scan = rearranged(scan, as_volume);
      classes = rearranged(classes, as_volume);
      if (geometry) geometry = geometry->rearranged(as_volume);
    }
    const Draft draft(task_.preview);
    write_durably(draft.path(), as_png(preview(scan, classes, geometry)));
    outputs_.commit(draft, task_.recipe);
  });
}

void gather_tiles(Communicator& ranks, const Volume& tile, const Box& box,
                  const std::function<void(const Box&, std::span<const float>)>& take) {
  const std::size_t bounds = box.size() * sizeof(Interval);
  std::string message;
  if (volume(box) > 0) {
    message.assign(reinterpret_cast<const char*>(box.data()), bounds);
    message.resize(bounds + volume(box) * sizeof(float));
    tile.read(whole_box(tile.shape),
              {reinterpret_cast<float*>(&message[bounds]), row_major_strides(tile.shape)});
  }
  ranks.collect(std::move(message), [&](std::string_view bytes) {
    if (bytes.empty()) return;
    const auto* sides = reinterpret_cast<const Interval*>(bytes.data());
    const Box own(sides, sides + box.size());
    take(own, std::span(reinterpret_cast<const float*>(bytes.data() + bounds), volume(own)));
  });
}

}  // namespace tilewise
