#include "commands/predict_windows.hpp"

#include "inference/blender.hpp"

namespace tilewise {
namespace {

/// Each sample's windows in turn, and each of those in each mirroring.
std::shared_ptr<const Dataset> dataset_of_windows(const Dataset& samples, const Shape& shape,
                                                  const WindowGrid& grid,
                                                  const std::vector<Axes>& mirrors) {
  const Index count = grid.count();
  const Index flips = std::ssize(mirrors);
  Dataset windows{.size = samples.size * count * flips};
  windows.fields["samples"].shape = joined({shape[0]}, grid.size);
  windows.open = [=, open = samples.open,
                  places = WindowGrid{grid.size, grid.starts}](Draw draw) -> Sample {
    const Volume stored = open({draw.sample / flips / count, 0, true}).at("samples");
    Volume window = framed(resized(stored, shape, Axes(shape.size(), 1)),
                           joined(Box{{0, shape[0]}}, places.box(draw.sample / flips % count)), 0);
    for (const int axis : mirrors[draw.sample % flips]) window = flipped(window, 1 + axis);
    return {{"samples", window}};
  };
  return std::make_shared<const Dataset>(std::move(windows));
}

/// The channels of the members' outputs, which must have a value for each voxel of a window.
Index channels_for(const Ensemble& members, const Shape& window) {
  std::optional<Shape> first;
  for (const auto& member : members) {
    const TrainedModel& trained = member->trained();
    const Shape output = in_context(fmt::format("a window of {}", format_shape(window)), [&] {
      return trained.output_for(joined({trained.fields.at("samples")[0]}, window));
    });
    if (drop_front(output) != window || output != first.value_or(output))
      reject(
          "for a window of {}, layer '{}' of '{}' gives {}. Windows need an output for each of "
          "their voxels, with the same channels from each model.",
          format_shape(window), trained.target.layer, member->checkpoint().path(),
          format_shape(output));
    first = output;
  }
  return first.value_or(Shape{0})[0];
}

}  // namespace

Index blending_bytes(const Options& options) {
  return options.memory_limit ? *options.memory_limit / 4 : usual_blending_bytes;
}

std::pair<PredictionType, Volume> predict_windows(const Invocation& call, Ensemble& members,
                                                  const PredictionFile& input) {
  const PredictOptions& options = call.options.predict;
  Communicator& ranks = call.communicator;
  const Shape space = drop_front(input.stack.shape, 2);
  const Shape resampled =
      options.spacing.empty()
          ? input.stack.shape
          : shape_at_spacing(input.stack, input.turned_geometry(), options.spacing);
  const Shape grid_space = drop_front(resampled, 2);
  const WindowGrid grid = sliding_windows(
      grid_space,
      options.window.empty() ? members[0]->trained().size_that_fits(grid_space) : options.window,
      options.overlap, options.blend);
  const std::vector<Axes> mirrors = mirrorings(
      options.mirror.value_or(Axes()).empty() && options.mirror ? axis_range(0, count_of(space))
                                                                : options.mirror.value_or(Axes()),
      count_of(space));
  const Index channels = channels_for(members, grid.size);
  std::vector<Predictor*> predictors;
  for (const auto& member : members) {
    const Dataset samples = member->trained().uncropped(input, call.notices);
    const Shape& shape = samples.fields.at("samples").shape;
    predictors.push_back(&member->prepare(
        dataset_of_windows(samples, joined({shape[0]}, grid_space), grid, mirrors), 1));
  }
  call.print_notices();

  const Index samples = input.stack.shape[0];
  const PredictionType type{joined({samples, options.picks_classes ? 1 : channels}, space),
                            options.picks_classes ? encoding_of_classes(channels - 1) : Encoding(),
                            options.picks_classes};
  Readout readout{.picks_classes = options.picks_classes};
  for (int axis = 0; axis < count_of(space); ++axis)
    readout.axes.emplace_back(grid_space[axis], space[axis], 1);
  std::shared_ptr<TileStore> store;
  std::vector<float> outputs;
  ranks.on_first_rank([&] {
    store = std::make_shared<TileStore>(input.stack.name, type.shape, type.encoding);
    outputs.resize(entries(grid.size) * channels);
  });
  const Box whole = whole_box(joined({1, channels}, grid.size));
  const Landing channels_last{
      outputs.data(),
      Layout::dense(DType::f32, whole, channels_last_order(count_of(whole))).strides};
  const auto take_tile = [&](const Volume& tile, Box box) {
    box[0] = {0, box[0].size()};
    if (ranks.size() == 1) return tile.read(whole_box(tile.shape), channels_last.of(box, whole));
    gather_tiles(ranks, tile, box, [&](const Box& own, std::span<const float> values) {
      decode({}, reinterpret_cast<const std::byte*>(values.data()),
             row_major_strides(shape_of(own)), shape_of(own), channels_last.of(own, whole));
    });
  };
  const Index per_sample = grid.count() * std::ssize(mirrors);
  std::unique_ptr<Blender> blender;
  for (Index index = 0; index < samples * per_sample; ++index) {
    call.console.show(input.path,
                      static_cast<double>(index) / static_cast<double>(samples * per_sample));
    for (Predictor* predictor : predictors) {
      predictor->run_batch(index, take_tile);
      ranks.on_first_rank([&] {
        if (index % per_sample == 0 && predictor == predictors[0]) {
          blender.reset();
          blender = std::make_unique<Blender>(
              grid, readout, channels, std::ssize(mirrors) * std::ssize(members),
              blending_bytes(call.options), store, index / per_sample);
        }
        blender->add(outputs.data(), mirrors[index % std::ssize(mirrors)]);
      });
    }
  }
  return {type, store ? store->volume() : Volume()};
}

}  // namespace tilewise
