#include "commands/predict.hpp"

#include <filesystem>
#include <numeric>
#include "commands/overrides.hpp"
#include "commands/prediction_input.hpp"
#include "commands/predictor.hpp"
#include "engine/host.hpp"
#include "io/checkpoint_folder.hpp"
#include "io/volume_writer.hpp"
#include "train/variable_io.hpp"

namespace tilewise {

namespace {

namespace fs = std::filesystem;

struct Task {
  std::string input;
  std::string output;
};

/// Each input, and then its output. For rank 0, which also reserves the outputs.
Names list_paths(const PredictOptions& options, const proto::Reader& reader, OutputFiles& outputs) {
  Names paths;
  for (const std::string& pattern : options.inputs) {
    const std::vector<Match> files =
        fs::exists(pattern) ? std::vector(1, Match{pattern}) : find_matches("", pattern);
    for (const Match& file : files) {
      std::string output = options.output;
      if (const std::size_t star = output.find('*'); star != std::string::npos)
        output.replace(star, 1, stem_of(file.path));
      paths.insert(paths.end(), {file.path, output});
      outputs.protect(file.path);
    }
  }
  protect_checkpoints(outputs, options.checkpoint);
  for (const std::string& pattern : files_of(reader)) outputs.protect(pattern);
  std::map<fs::path, std::string> inputs_by_output;
  for (std::size_t i = 0; i < paths.size(); i += 2) {
    const auto [known, is_new] = inputs_by_output.emplace(fs::path(paths[i + 1]), paths[i]);
    if (!is_new)
      reject(
          "the prediction for '{}' would replace '{}', which is the prediction for '{}'. Put a * "
          "in --output for each input's name, as in 'out/*.nii.gz'.",
          paths[i], paths[i + 1], known->second);
    reserve_volume(outputs, paths[i + 1], fmt::format("the prediction for '{}'", paths[i]));
  }
  return paths;
}

std::vector<Task> tasks_of(const Invocation& call, const proto::Reader& reader) {
  Names paths;
  call.communicator.on_first_rank(
      [&] { paths = list_paths(call.options.predict, reader, call.outputs); });
  paths = call.communicator.broadcast(paths);
  std::vector<Task> tasks;
  for (std::size_t i = 0; i < paths.size(); i += 2) tasks.push_back({paths[i], paths[i + 1]});
  return tasks;
}

Data data_of(const PredictionInput& source, Index batch_size) {
  Data data{.fields = {{"samples", source.dataset->fields.at("samples").shape}},
            .batch_size = batch_size};
  std::vector<Index> samples(source.dataset->size);
  std::iota(samples.begin(), samples.end(), 0);
  data.samplers.emplace(Mode::test, Sampler(source.dataset, samples, std::nullopt, true));
  return data;
}

Encoding encoding_for(const TrainedModel& trained) {
  const Type& output = trained.model.facts(trained.target.layer).outputs[0];
  if (!trained.target.picks_classes) return encoding_of(output.dtype);
  return output.shape[0] <= 256 ? Encoding{'u', 1} : Encoding{'i', 4};
}

void write_prediction(const Invocation& call, const TrainedModel& trained,
                      const PredictionInput& source, const Task& task, Predictor& predictor) {
  const PredictionFile& input = source.input;
  const bool to_nifti = writes_nifti(task.output);
  const Axes axes = source.written_axes(trained.target.picks_classes, trained.is_dense,
                                        to_nifti || input.has_channels_last);
  const Shape turned = shape_of(source.wanted);
  const bool has_space = turned.size() == input.stack.shape.size();
  const Reorientation back = has_space ? input.reorientation.inverse() : Reorientation();
  const Shape shape = select(back.apply(turned), axes);
  const bool needs_geometry = to_nifti && is_nifti(format_of(task.input));
  // A stack of 2-D slices is a volume again.
  const bool keeps_grid = drop_front(turned, 2) == drop_front(input.stack.shape, 2) &&
                          (!input.has_sample_axis || turned.size() == 4);
  if (needs_geometry && !keeps_grid && affine_of(task.input))
    reject(
        "the prediction for '{}' has the shape {}, so it does not lie on that file's voxels, and "
        "NIfTI would show it in the wrong place. Write .npy, .h5 or .zarr.",
        task.input, format_shape(shape));
  if (to_nifti && !needs_geometry)
    call.notices.add(
        "the input is not NIfTI, so the prediction has voxels of size 1 and no orientation");
  call.print_notices();

  VolumeWriter writer(call.communicator, call.outputs, task.output, shape, encoding_for(trained),
                      needs_geometry && keeps_grid ? task.input : "");
  predictor.run([&](const Volume& tile, const Box& box) {
    const Box part = intersect(box, source.wanted);
    writer.put(
        rearranged(back.apply(framed(tile, within(part, box), 0)), axes),
        volume(part) == 0 ? Box(1) : select(back.apply(within(part, source.wanted), turned), axes));
  });
  writer.finish();
  call.console.line(fmt::format("{} -> {}: layer '{}', {}", task.input, task.output,
                                trained.target.layer, format_shape(shape)));
}

}  // namespace

void predict(const Invocation& call, const Placement& placement) {
  const PredictOptions& options = call.options.predict;
  const auto checkpoint = Checkpoint::find(call.communicator, options.checkpoint,
                                           Checkpoint::Damaged::leave, call.notices);
  if (!checkpoint)
    reject(
        "there is no checkpoint in '{}'. Name the --checkpoint_dir of a run, or one of its steps.",
        options.checkpoint);
  Experiment experiment;
  load_experiment(*checkpoint, experiment);
  experiment.root.mutable_data_reader()->clear_reader();
  *experiment.root.mutable_data_reader()->add_reader() = training_reader(*checkpoint);
  apply_overrides(call.options, experiment);
  if (placement.subgrids == 0) {
    for (proto::Layer& layer : *experiment.root.mutable_model()->mutable_layer())
      layer.clear_grid_tag();
  }
  const Index batch_size = experiment.root.trainer().mini_batch_size();
  if (batch_size < 1) reject("--mini_batch_size is {}. Use 1 or more.", batch_size);
  const TrainedModel trained(*checkpoint, experiment, placement, options.layer,
                             options.picks_classes, call.notices);
  const std::vector<Task> tasks = tasks_of(call, trained.reader);
  call.communicator.together([&] {
    for (const Task& task : tasks)
      open_input(task.input, options.key, trained.reader, trained.fields.at("samples"));
  });

  const int threads = set_up_threads(call.neighbours, call.place, call.options.threads,
                                     trained.model.uses(Device::gpu));
  call.open_engine(trained.model, threads);
  call.console.line(fmt::format("Tilewise {}  Checkpoint: {}  Ranks: {}  Threads per rank: {}{}",
                                TILEWISE_VERSION, checkpoint->path(), call.communicator.size(),
                                threads, call.device_summary()));
  std::optional<Predictor> predictor;
  for (const Task& task : tasks) {
    const PredictionInput source(trained, task.input, options.key, call.notices);
    Data data = data_of(source, batch_size);
    if (!predictor || !predictor->take(data)) {
      Model model(experiment, trained.fields_for(data.fields.at("samples")), placement,
                  call.notices, trained.target);
      StepRunner& runner = predictor.emplace(call, std::move(model), std::move(data)).runner();
      for (const auto& [name, weights] : trained.model.weights().all())
        load_variable(runner.runtime.variables, name, checkpoint->open(name));
    }
    write_prediction(call, trained, source, task, *predictor);
  }
}

}  // namespace tilewise
