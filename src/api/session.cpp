#include "api/session.hpp"

#include "api/arrays.hpp"
#include "api/handover.hpp"
#include "api/prediction.hpp"
#include "cli/commands.hpp"
#include "model/roles.hpp"
#include "train/initializers.hpp"
#include "train/snapshot.hpp"

namespace tilewise {
namespace {

/// What ranks must agree on.
std::string details_of(const Request& request, World& world) {
  if (world.ranks().size() == 1) return "";
  Names flags = request.flags;
  std::erase_if(flags, [](const std::string& flag) { return flag.starts_with("--threads"); });
  return fmt::format("{}{}{}", request.experiment, flags, digest_of(request.data));
}

Model model_for(Setting& setting, const Data& data, const std::string& layer) {
  return {setting.experiment, data.fields, setting.placement, setting.notices, Target{layer}};
}

}  // namespace

struct Session::State {
  Store store;
  FolderHistory folders;
  /// The latest, until the weights change.
  std::unique_ptr<Prediction> prediction;

  Store& store_to_change() {
    prediction.reset();
    return store;
  }
};

Session::Session() : state_(std::make_unique<State>()) {}
Session::~Session() = default;

std::string Session::train(const Request& request) {
  std::string report;
  World& world = World::get();
  world.call("training or evaluating", details_of(request, world), [&] {
    Store& store = state_->store_to_change();
    Setting setting("train", request, world);
    setting.options.job.data.orientation = store.reader.volumes().orientation();
    Job job(setting.experiment, setting.placement, setting.options.job, setting.notices);
    job.data.held_bytes += store.bytes();
    auto own = std::make_unique<Handover>(store, state_->folders, job, notes, request.listener);
    const Handover& handover = *own;
    job.callbacks.insert(job.callbacks.begin(), std::move(own));
    try {
      report = tilewise::train(setting.call, job);
    } catch (const Stopped& cause) {
      if (handover.was_interrupted) throw Interrupted(cause.what());
      throw;
    }
  });
  return report;
}

Tensor Session::predict(const Request& request, const std::string& layer) {
  Tensor result;
  World& world = World::get();
  world.call("predicting", layer + details_of(request, world), [&] {
    // A failure leaves none.
    std::unique_ptr<Prediction> prediction = std::move(state_->prediction);
    if (!prediction || !prediction->is_for(request, layer))
      prediction = std::make_unique<Prediction>(request, layer, world);
    result = prediction->run(request, state_->store);
    state_->prediction = std::move(prediction);
  });
  return result;
}

void Session::initialize(const Request& request, const std::string& layer) {
  World& world = World::get();
  world.call("initializing weights", request.experiment, [&] {
    Setting setting("describe", request, world);
    const Model model = model_for(setting, setting.open_data(request), layer);
    for (const auto& [name, weights] : model.weights().all()) {
      if (!state_->store.has(name))
        state_->store.fill(name, weights.type,
                           initial_values(weights, trainer_stream(setting.experiment)),
                           world.ranks());
    }
  });
}

Tensor Session::weights(const std::string& name) {
  Tensor result;
  World& world = World::get();
  world.call("reading weights", name, [&] {
    if (!state_->store.has(name)) reject("there are no weights '{}' yet.", name);
    result = state_->store.whole(name, world.ranks());
  });
  return result;
}

void Session::set_weights(const std::string& name, const ArrayView& values) {
  World& world = World::get();
  world.call("setting weights", fmt::format("{} {}", name, values.shape), [&] {
    const Volume source = volume_of(values, name);
    const Type type{values.type.ends_with("f8") ? DType::f64 : DType::f32, source.shape};
    state_->store_to_change().set(name, type, source, world.ranks().rank());
  });
}

void Session::forget_optimizer() { state_->store.forget_optimizer(); }

Index Session::steps() const { return state_->store.step; }

std::string Session::training_reader() const { return state_->store.reader_as_text(); }

void Session::save(const std::string& folder, const Request& request) {
  World& world = World::get();
  world.call("saving a model", folder, [&] {
    Setting setting("describe", request, world);
    Snapshot snapshot = state_->store.snapshot();
    snapshot.experiment = as_text(setting.experiment.root);
    snapshot.state["data"]["shapes"] = setting.open_data(request).fields;
    snapshot.state["callbacks"]["notes"] = notes;
    replace_checkpoint(world.ranks(), folder, snapshot);
  });
}

std::string Session::load(const std::string& folder, const std::string& layer,
                          const Listener& listener) {
  Json found;
  World& world = World::get();
  world.call("loading a model", folder + layer, [&] {
    Setting setting("describe", {.listener = listener}, world);
    const auto checkpoint =
        Checkpoint::find(world.ranks(), folder, Checkpoint::Damaged::leave, setting.notices);
    if (!checkpoint) reject("there is no saved model and no checkpoint in '{}'.", folder);
    setting.call.print_notices();
    load_experiment(*checkpoint, setting.experiment);
    const std::string end = prediction_or(layer, setting.experiment);
    found = {{"layer", end},
             {"experiment", as_text(cut_down(setting.experiment, end))},
             {"fields", fields_of(*checkpoint)}};
    Store loaded;
    loaded.take_from(*checkpoint, world.ranks());
    state_->store_to_change() = std::move(loaded);
    state_->folders = {};
    notes = checkpoint->state().value("/callbacks/notes"_json_pointer, "");
  });
  return found.dump();
}

std::string Session::plan(const Request& request) {
  std::string report;
  World::alone().call("planning", "", [&] {
    Setting setting("plan", request, World::alone());
    Job job(setting.experiment, setting.placement, setting.options.job, setting.notices);
    report = tilewise::plan(setting.call, job);
  });
  return report;
}

std::string Session::outline(const Request& request, const std::string& layer) {
  Setting setting("describe", request, World::alone());
  const Data data = setting.open_data(request);
  Json found = {{"samples", data.samplers.begin()->second.size()},
                {"fields", data.fields},
                {"orientation", data.orientation}};
  if (layer.empty()) return found.dump();
  const Model model = model_for(setting, data, layer);
  found["trained"] = Json::array();
  for (const Weights* weights : model.trained_weights())
    found["trained"].push_back(weights->name());
  found["shape"] = model.facts(layer).outputs[0].shape;
  found["weights"] = Json::object();
  for (const auto& [name, weights] : model.weights().all())
    found["weights"][name] = weights.type.shape;
  return found.dump();
}

int world_rank() {
  World::get().require_connected();
  return World::get().ranks().rank();
}

int world_size() {
  World::get().require_connected();
  return World::get().ranks().size();
}

}  // namespace tilewise
