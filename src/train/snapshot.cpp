#include "train/snapshot.hpp"

#include <cmath>
#include "base/file.hpp"
#include "io/fingerprint.hpp"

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
Pass pass_from(const Json& json, const Model& model) {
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
template <class Some, class Visit> void for_each_member(Some& standing, Visit visit) {
  visit("epochs", standing.epochs);
  visit("is_in_epoch", standing.is_in_epoch);
  visit("owes_validation", standing.owes_validation);
  visit("pass", standing.pass);
  visit("place", standing.place);
  visit("tournaments", standing.tournaments);
  visit("tournament_step", standing.tournament_step);
  visit("round_step", standing.round_step);
  visit("round_epoch", standing.round_epoch);
  visit("first_step", standing.first_step);
  visit("first_epoch", standing.first_epoch);
  visit("seconds", standing.seconds);
  visit("is_stopped", standing.is_stopped);
}

/// One that has no "standing" was saved after whole passes, in mini-batches of one size.
Standing standing_from(const Json& state, const Data& data, const History& history) {
  Standing standing{.epochs = state.at("epoch"),
                    .is_in_epoch = state.at("batch") > 0,
                    .pass = state.at("epoch"),
                    .place = state.at("batch").get<Index>() * data.batch_size};
  standing.owes_validation = !history.finished.empty() &&
                             history.finished.back().mode == Mode::train && !standing.is_in_epoch;
  if (!state.contains("standing")) return standing;
  Json stored = state["standing"];
  stored.emplace("first_step", stored.value("round_step", Index{0}));
  stored.emplace("first_epoch", stored.value("round_epoch", Index{0}));
  for_each_member(standing, [&](const char* key, auto& member) { stored.at(key).get_to(member); });
  return standing;
}

/// Frozen weights may hold infinities on purpose, as masks do.
void require_sound(const Learner& learner, const std::string& name, const Box& box,
                   const std::byte* data) {
  if (learner.tolerates_divergence) return;
  const auto& all = learner.model.weights().all();
  const bool is_trained = all.contains(name) && all.at(name).optimizer;
  with_type(learner.runtime.variables.type(name).dtype, [&]<class T>() {
    const auto is_bad = [&](T x) {
      return is_trained || box.empty() ? !std::isfinite(x) : std::isnan(x);
    };
    if (std::ranges::none_of(std::span(reinterpret_cast<const T*>(data), volume(box)), is_bad))
      return;
    give_up("'{}'{} is not finite after {} steps. Try a lower learning rate.", name,
            all.contains(name) ? fmt::format(" of layer '{}'", all.at(name).layers[0]) : "",
            learner.step);
  });
}

}  // namespace

Snapshot snapshot_of(const Learner& learner, const History& history) {
  Json finished = Json::array();
  for (const Pass& pass : history.finished) finished.push_back(as_json(pass));
  const Standing& standing = learner.standing;
  Snapshot snapshot{learner.step,
                    as_text(learner.model.experiment().root),
                    {{"epoch", standing.epochs},
                     {"batch", standing.place / learner.data.batch_size_of(Mode::train)},
                     {"data", outline_of(learner.data)},
                     {"passes", finished}}};
  for_each_member(standing,
                  [&](const char* key, auto member) { snapshot.state["standing"][key] = member; });
  const Experiment& original = learner.model.original();
  snapshot.state["trainers"] = original.trainers;
  if (!learner.data.orientation.empty()) snapshot.state["orientation"] = learner.data.orientation;
  if (&original != &learner.model.experiment()) snapshot.state["original"] = as_text(original.root);
  if (standing.is_in_epoch)
    snapshot.state["open_pass"] = as_json(history.last_pass.at(Mode::train));
  const Variables& variables = learner.runtime.variables;
  for (const std::string& name : variables.names()) {
    if (name.ends_with(gradient_suffix)) continue;
    snapshot.arrays.push_back({name, variables.type(name).dtype, variables.shape(name),
                               [&, name](const SharedArray::Use& use) {
                                 variables.lend(name, [&](const Box& box, const std::byte* data) {
                                   require_sound(learner, name, box, data);
                                   use(box, data);
                                 });
                               }});
  }
  return snapshot;
}

void restore(const Checkpoint& checkpoint, Learner& learner, History& history) {
  const Json& state = checkpoint.state();
  if (const Json now = outline_of(learner.data); now != state.at("data")) {
    reject(
        "the data has changed since, from {} to {}. Bring the files back, or choose another "
        "folder.",
        state.at("data").dump(), now.dump());
  }
  learner.step = checkpoint.step();
  for (const Json& pass : state.at("passes")) {
    history.finished.push_back(pass_from(pass, learner.model));
    history.last_pass[history.finished.back().mode] = history.finished.back();
  }
  learner.standing = standing_from(state, learner.data, history);
  if (state.contains("open_pass"))
    history.last_pass[Mode::train] = pass_from(state["open_pass"], learner.model);
  // What it lacks, such as the loss scale of another precision, starts afresh.
  for (const std::string& name : learner.runtime.variables.names()) {
    if (checkpoint.has(name)) learner.load(name, checkpoint.open(name));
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
