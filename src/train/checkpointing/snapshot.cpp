#include "train/checkpointing/snapshot.hpp"

#include <cmath>
#include "base/file.hpp"
#include "data/fingerprint.hpp"
#include "train/variable_io.hpp"

namespace tilewise {

namespace {

Json as_json(const Pass& pass) {
  return {{"mode", name_of(pass.mode)},
          {"epoch", pass.epoch},
          {"step", pass.step},
          {"samples", pass.samples},
          {"sums", pass.sums}};
}

/// A migration may have added metrics, which are 1 for each sample so far.
Pass pass_from(const Json& json, const Trainable& model) {
  Pass pass{.mode = parse_mode(json.at("mode")),
            .epoch = json.at("epoch"),
            .samples = json.at("samples"),
            .step = json.at("step")};
  for (const Json& sum : json.at("sums"))
    pass.sums.push_back(sum.is_null() ? NAN : sum.get<double>());
  pass.sums.resize(1 + model.metrics().size(), static_cast<double>(pass.samples));
  return pass;
}

/// Calls `visit(key, member)` for each part.
template <class Some, class Visit> void for_each_member(Some& training, Visit visit) {
  visit("epochs", training.epochs);
  visit("is_in_epoch", training.is_in_epoch);
  visit("owes_validation", training.owes_validation);
  visit("pass", training.pass);
  visit("place", training.place);
  visit("tournaments", training.tournaments);
  visit("tournament_step", training.tournament_step);
  visit("round_step", training.round_step);
  visit("round_epoch", training.round_epoch);
  visit("first_step", training.first_step);
  visit("first_epoch", training.first_epoch);
  visit("seconds", training.seconds);
  visit("is_stopped", training.is_stopped);
}

/// One that has no "standing" was saved after whole passes, in mini-batches of one size.
TrainingState training_state_from(const Json& state, const Data& data, const History& history) {
  TrainingState training{.epochs = state.at("epoch"),
                         .is_in_epoch = state.at("batch") > 0,
                         .pass = state.at("epoch"),
                         .place = state.at("batch").get<Index>() * data.batch_size};
  training.owes_validation = !history.finished.empty() &&
                             history.finished.back().mode == Mode::train && !training.is_in_epoch;
  if (!state.contains("standing")) return training;
  Json stored = state["standing"];
  stored.emplace("first_step", stored.value("round_step", Index{0}));
  stored.emplace("first_epoch", stored.value("round_epoch", Index{0}));
  for_each_member(training, [&](const char* key, auto& member) { stored.at(key).get_to(member); });
  return training;
}

/// Frozen weights may hold infinities on purpose, as masks do.
void require_sound(const StepRunner& runner, const std::string& name,
                   const std::optional<WeightsSummary>& weights, const Box& box,
                   const std::byte* data) {
  if (runner.tolerates_divergence) return;
  const bool is_trained = weights && weights->is_trained;
  with_type(runner.runtime.variables.type(name).dtype, [&]<class T>() {
    const auto is_bad = [&](T x) {
      return is_trained || box.empty() ? !std::isfinite(x) : std::isnan(x);
    };
    if (std::ranges::none_of(std::span(reinterpret_cast<const T*>(data), volume(box)), is_bad))
      return;
    give_up("'{}'{} is not finite after {} steps. Try a lower learning rate.", name,
            weights ? fmt::format(" of layer '{}'", weights->layer) : "", runner.state.step);
  });
}

}  // namespace

Snapshot snapshot_of(const StepRunner& runner, const History& history) {
  Json finished = Json::array();
  for (const Pass& pass : history.finished) finished.push_back(as_json(pass));
  const TrainingState& training = runner.state;
  Snapshot snapshot{runner.state.step,
                    as_text(runner.model.experiment().root),
                    {{"epoch", training.epochs},
                     {"batch", training.place / runner.data.batch_size_of(Mode::train)},
                     {"data", outline_of(runner.data)},
                     {"passes", finished}}};
  for_each_member(training,
                  [&](const char* key, auto member) { snapshot.state["standing"][key] = member; });
  const Experiment& original = runner.model.original();
  snapshot.state["trainers"] = original.trainers;
  if (!runner.data.orientation.empty()) snapshot.state["orientation"] = runner.data.orientation;
  if (&original != &runner.model.experiment()) snapshot.state["original"] = as_text(original.root);
  if (training.is_in_epoch)
    snapshot.state["open_pass"] = as_json(history.last_pass.at(Mode::train));
  const Variables& variables = runner.runtime.variables;
  std::map<std::string, std::optional<WeightsSummary>> summaries;
  for (const WeightsSummary& weights : runner.model.weights_summaries())
    summaries[weights.name] = weights;
  for (const std::string& name : variables.names()) {
    if (name.ends_with(gradient_suffix)) continue;
    snapshot.arrays.push_back({name, variables.type(name).dtype, variables.shape(name),
                               [&, name, weights = summaries[name]](const SharedArray::Use& use) {
                                 variables.lend(name, [&](const Box& box, const std::byte* data) {
                                   require_sound(runner, name, weights, box, data);
                                   use(box, data);
                                 });
                               }});
  }
  return snapshot;
}

void restore(const Checkpoint& checkpoint, StepRunner& runner, History& history) {
  const Json& state = checkpoint.state();
  if (const Json now = outline_of(runner.data); now != state.at("data")) {
    reject(
        "the data has changed since, from {} to {}. Bring the files back, or choose another "
        "folder.",
        state.at("data").dump(), now.dump());
  }
  for (const Json& pass : state.at("passes")) {
    history.finished.push_back(pass_from(pass, runner.model));
    history.last_pass[history.finished.back().mode] = history.finished.back();
  }
  runner.state = training_state_from(state, runner.data, history);
  runner.state.step = checkpoint.step();
  if (state.contains("open_pass"))
    history.last_pass[Mode::train] = pass_from(state["open_pass"], runner.model);
  // Variables that it lacks, such as the loss scale of another precision, keep their initial
  // values.
  for (const std::string& name : runner.runtime.variables.names()) {
    if (checkpoint.has(name)) load_variable(runner.runtime.variables, name, checkpoint.open(name));
  }
}

void load_experiment(const Checkpoint& checkpoint, Experiment& experiment) {
  experiment.merge_text(map_file(checkpoint.experiment_path()).text(),
                        checkpoint.experiment_path());
}

proto::Reader training_reader(const proto::LbannPB& experiment, const std::string& orientation) {
  proto::Reader reader =
      std::ranges::min(experiment.data_reader().reader(), {},
                       [](const proto::Reader& one) { return parse_mode(one.role()); });
  if (!orientation.empty() && reader.name() == "volumes")
    reader.mutable_volumes()->set_orientation(orientation);
  return reader;
}

proto::Reader training_reader(const Checkpoint& checkpoint) {
  const Json& state = checkpoint.state();
  Experiment stored;
  if (state.contains("reader")) {
    stored.merge_text(state["reader"].get<std::string>(), checkpoint.path());
  } else {
    load_experiment(checkpoint, stored);
  }
  return training_reader(stored.root, state.value("orientation", ""));
}

void require_same_orientation(const Checkpoint& checkpoint, const Data& data) {
  const std::string trained = training_reader(checkpoint).volumes().orientation();
  const bool is_chosen = !data.has_default_orientation;
  if (trained.empty() || data.orientation.empty() || trained == data.orientation || is_chosen)
    return;
  reject(
      "they were trained on scans of the orientation {0}, but this run's have {1}. Set volumes {{ "
      "orientation: \"{0}\" }} in the reader.",
      trained, data.orientation);
}

FieldShapes fields_of(const Checkpoint& checkpoint) {
  return checkpoint.state().at("data").at("shapes");
}

}  // namespace tilewise
