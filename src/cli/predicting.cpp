#include "cli/predicting.hpp"

#include <filesystem>
#include <numeric>
#include "cli/host.hpp"
#include "cli/overrides.hpp"
#include "cli/predictor.hpp"
#include "io/volume_writer.hpp"
#include "train/subject.hpp"

namespace tilewise {

namespace {

namespace fs = std::filesystem;

struct Task {
  std::string input;
  std::string output;
};

std::vector<Task> tasks_of(const PredictOptions& options) {
  std::vector<Task> tasks;
  std::map<fs::path, std::string> uses;
  for (const std::string& pattern : options.inputs) {
    const std::vector<Match> files =
        fs::exists(pattern) ? std::vector(1, Match{pattern}) : find_matches("", pattern);
    for (const Match& file : files) {
      std::string output = options.output;
      if (const std::size_t star = output.find('*'); star != std::string::npos)
        output.replace(star, 1, stem_of(file.path));
      tasks.push_back({file.path, output});
      uses[fs::weakly_canonical(fs::absolute(file.path))] = "an input";
    }
  }
  for (const auto& [input, output] : tasks) {
    require_volume_path(output);
    const auto [use, is_new] = uses.emplace(fs::weakly_canonical(fs::absolute(output)),
                                            fmt::format("the prediction for '{}'", input));
    if (!is_new)
      reject(
          "the prediction for '{}' would replace '{}', which is {}. Put a * in --output for each "
          "input's name, as in 'out/*.nii.gz'.",
          input, output, use->second);
  }
  return tasks;
}

Data data_of(const Subject& subject, Index batch_size) {
  Data data{.fields = {{"samples", subject.dataset->fields.at("samples").shape}},
            .batch_size = batch_size};
  std::vector<Index> samples(subject.dataset->size);
  std::iota(samples.begin(), samples.end(), 0);
  data.samplers.emplace(Mode::test, Sampler(subject.dataset, samples, std::nullopt, true));
  return data;
}

Encoding encoding_for(const TrainedModel& trained) {
  const Type& output = trained.model.facts(trained.target.layer).outputs[0];
  if (!trained.target.picks_classes) return encoding_of(output.dtype);
  return output.shape[0] <= 256 ? Encoding{'u', 1} : Encoding{'i', 4};
}

void write_prediction(const Invocation& call, const TrainedModel& trained, const Subject& subject,
                      const Task& task, Predictor& engine) {
  const bool from_nifti = is_nifti(format_of(task.input));
  const bool to_nifti = is_nifti(format_of(task.output));
  const Axes axes = subject.written_axes(trained.target.picks_classes, trained.is_dense,
                                         to_nifti || subject.input.has_channels_last);
  const Shape shape = select(shape_of(subject.wanted), axes);
  const bool has_geometry =
      from_nifti && to_nifti && !subject.input.has_sample_axis &&
      drop_front(shape_of(subject.wanted), 2) == drop_front(subject.input.stack.shape, 2);
  if (to_nifti && !has_geometry)
    call.notices.add(
        "NIfTI predictions have voxels of size 1 and no orientation, unless the input is NIfTI of "
        "the same size");
  call.print_notices();

  VolumeWriter writer(call.communicator, task.output, shape, encoding_for(trained),
                      has_geometry ? task.input : "");
  engine.run([&](const Volume& tile, const Box& box) {
    const Box part = intersect(box, subject.wanted);
    writer.put(rearranged(framed(tile, within(part, box), 0), axes),
               volume(part) == 0 ? Box(1) : select(within(part, subject.wanted), axes));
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
  apply_overrides(call.options, experiment);
  if (placement.subgrids == 0) {
    for (proto::Layer& layer : *experiment.root.mutable_model()->mutable_layer())
      layer.clear_grid_tag();
  }
  const Index batch_size = experiment.root.trainer().mini_batch_size();
  if (batch_size < 1) reject("--mini_batch_size is {}. Use 1 or more.", batch_size);
  const TrainedModel trained(*checkpoint, experiment, placement, options.layer,
                             options.picks_classes, call.notices);
  std::vector<Task> tasks;
  call.communicator.together([&] {
    tasks = tasks_of(options);
    for (const Task& task : tasks)
      open_input(task.input, options.key, trained.reader, trained.fields.at("samples"));
  });

  const int threads = set_up_threads(call.neighbours, call.place, call.options.threads,
                                     trained.model.uses(Device::gpu));
  Devices devices(call.options, trained.model, threads, call.notices);
  devices.open(call.communicator, call.place);
  call.console.line(fmt::format("Tilewise {}  Checkpoint: {}  Ranks: {}  Threads per rank: {}{}",
                                TILEWISE_VERSION, checkpoint->path(), call.communicator.size(),
                                threads, devices.summary()));
  std::optional<Predictor> engine;
  for (const Task& task : tasks) {
    const Subject subject(trained, task.input, options.key, call.notices);
    Data data = data_of(subject, batch_size);
    if (!engine || !engine->take(data)) {
      Model model(experiment, trained.fields_for(data.fields.at("samples")), placement,
                  call.notices, trained.target);
      Learner& learner =
          engine.emplace(call, std::move(model), devices, threads, std::move(data)).learner();
      for (const auto& [name, weights] : learner.model.weights().all())
        learner.load(name, checkpoint->open(name));
    }
    write_prediction(call, trained, subject, task, *engine);
  }
}

}  // namespace tilewise
