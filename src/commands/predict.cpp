#include "commands/predict.hpp"

#include "commands/predict_windows.hpp"
#include "io/checkpoint_folder.hpp"

namespace tilewise {

namespace {

/// All that the predictions depend on, apart from the inputs and from rounding.
std::string recipe_of(const Options& options, const Ensemble& members) {
  const PredictOptions& own = options.predict;
  std::string recipe =
      fmt::format("{:?} {:?} {} {} {} {} {} {} {} {}", own.key, own.layer, own.picks_classes,
                  own.window, own.overlap, own.blend, own.mirror.value_or(Axes{-1}), own.spacing,
                  options.precision.value_or(""), options.overrides.nan_replacement.value_or(NAN));
  for (const auto& member : members) recipe += member->checkpoint().identity();
  return recipe;
}

/// Opens the input on all ranks. With `reads_all` they also read it through, each a share, so that
/// a fault in it is the same error on all.
PredictionFile open_on_all_ranks(const Invocation& call, const Ensemble& members,
                                 const std::string& path, bool reads_all) {
  Communicator& ranks = call.communicator;
  const auto open = [&](const TrainedModel& trained) {
    return open_input(path, call.options.predict.key, trained.reader, trained.fields.at("samples"));
  };
  PredictionFile input;
  ranks.together([&] {
    input = open(members[0]->trained());
    for (const auto& member : std::span(members).subspan(1)) {
      const PredictionFile other = open(member->trained());
      if (other.stack.shape != input.stack.shape || other.reorientation != input.reorientation)
        reject(
            "the models of '{}' and '{}' take '{}' with different axes or orientations, so they "
            "make no ensemble.",
            members[0]->checkpoint().path(), member->checkpoint().path(), path);
    }
    const bool reads_in_pieces =
        call.options.predict.blends() || (call.options.memory_limit && ranks.size() == 1);
    const TrainedModel& trained = members[0]->trained();
    if (reads_in_pieces && is_read_in_sequence(input.format) &&
        trained.model.facts(trained.target.layer).outputs[0].dtype != DType::f64)
      input.stack = staged(input.stack);
    const bool allows_nan = trained.reader.has_replace_nan();
    Index slabs = 0;
    for_each_slab(reads_all ? whole_box(input.stack.shape) : Box(input.stack.shape.size()),
                  input.stack.order, Index{1} << 21, [&](const Box& slab) {
                    if (slabs++ % ranks.size() != ranks.rank()) return;
                    if (std::ranges::any_of(input.stack.values<float>(slab),
                                            [](float x) { return std::isnan(x); }) &&
                        !allows_nan)
                      reject("{} has a NaN. Mend it, or pass --replace-nan=0.", input.stack.name);
                  });
  });
  return input;
}

/// Returns the shape that is written.
Shape predict_whole(const Invocation& call, ScanPredictor& model, const PredictionFile& input,
                    const PredictionTask& task) {
  const TrainedModel& trained = model.trained();
  const PredictionInput source(trained, input, call.notices);
  Predictor& predictor = model.prepare(source.dataset, model.batch_size());
  const Type& output = trained.model.facts(trained.target.layer).outputs[0];
  const bool has_classes = trained.target.picks_classes;
  PredictionWriter writer(
      call.communicator, call.outputs, input, task,
      {shape_of(source.wanted),
       has_classes ? encoding_of_classes(output.shape[0] - 1) : encoding_of(output.dtype),
       has_classes},
      call.notices);
  call.print_notices();
  predictor.runner().runtime.on_progress =
      [&console = call.console, path = input.path](double done) { console.show(path, done); };
  predictor.run([&](const Volume& tile, const Box& box) {
    const Box part = intersect(box, source.wanted);
    writer.put(framed(tile, within(part, box), 0), within(part, source.wanted));
  });
  writer.finish();
  return writer.shape();
}

Shape predict_blended(const Invocation& call, Ensemble& members, const PredictionFile& input,
                      const PredictionTask& task) {
  const auto [type, prediction] = predict_windows(call, members, input);
  PredictionWriter writer(call.communicator, call.outputs, input, task, type, call.notices);
  call.print_notices();
  writer.put_all(prediction);
  writer.finish();
  return writer.shape();
}

}  // namespace

void predict(const Invocation& call, const Placement& placement) {
  const PredictOptions& options = call.options.predict;
  std::optional<Index> share = call.options.memory_limit;
  // As much again as the sums take is left for a window's output and the slabs that are written.
  if (share && options.blends())
    share = (*share - 2 * blending_bytes(call.options)) / std::ssize(options.checkpoints);
  Ensemble members;
  for (const std::string& path : options.checkpoints) {
    const ScanPredictor& member =
        *members.emplace_back(std::make_unique<ScanPredictor>(call, path, placement, share));
    protect_checkpoints(call.outputs, path);
    for (const std::string& pattern : files_of(member.trained().reader))
      call.outputs.protect(pattern);
  }
  const std::vector<PredictionTask> tasks =
      list_tasks(call.communicator, options.inputs, options.output, options.preview);
  bool has_started = false;
  const auto say = [&](const std::string& line) { call.console.line(line); };
  run_tasks(call.communicator, call.outputs, tasks, recipe_of(call.options, members),
            call.options.overwrites, say, [&](const PredictionTask& task) {
              const PredictionFile input = open_on_all_ranks(
                  call, members, task.inputs[0], tasks.size() > 1 && call.communicator.size() > 1);
              if (!std::exchange(has_started, true)) {
                for (const auto& member : members) say(member->start());
              }
              try {
                const Shape shape = options.blends()
                                        ? predict_blended(call, members, input, task)
                                        : predict_whole(call, *members[0], input, task);
                say(fmt::format("{} -> {}: layer '{}', {}", input.path, task.output,
                                members[0]->trained().target.layer, format_shape(shape)));
              } catch (const InputError&) {
                for (const auto& member : members) member->reset();
                throw;
              }
            });
}

}  // namespace tilewise
