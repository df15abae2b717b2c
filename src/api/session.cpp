#include "api/session.hpp"

#include "api/arrays.hpp"
#include "api/session_ranks.hpp"
#include "commands/commands.hpp"
#include "commands/planning.hpp"
#include "lbann/initializers.hpp"
#include "lbann/model/roles.hpp"
#include "train/checkpointing/snapshot.hpp"

namespace tilewise {
namespace {

/// What ranks must agree on.
std::string details_of(const Request& request, World& world) {
  if (world.ranks().size() == 1) return "";
  Names flags = request.flags;
  std::erase_if(flags, [](const std::string& flag) { return flag.starts_with("--threads"); });
  return fmt::format("{}{}{}", request.experiment, flags, digest_of(request.data));
}

Model model_for(CallContext& context, const Data& data, const std::string& layer) {
  return {context.experiment, data.fields, context.placement, context.notices, Target{layer}};
}

}  // namespace

struct Session::State : SessionRank {
  std::unique_ptr<SessionThreads> threads;

  HostVariables& store_to_change() {
    prediction.reset();
    if (threads) threads->forget_prediction();
    return store;
  }

  /// Null unless the request has a split for this process to run on threads.
  SessionThreads* threads_for(const std::string& command, const Request& request, World& world) {
    Notices repeated;
    const int ranks =
        rank_threads_for(parse_flags(command, request.flags, repeated), world.ranks().size());
    if (ranks == 1 || (threads && threads->size() != ranks)) threads.reset();
    if (ranks == 1) return nullptr;
    prediction.reset();
    engine.reset();
    if (!threads) threads = std::make_unique<SessionThreads>(ranks);
    return threads.get();
  }
};

Session::Session() : state_(std::make_unique<State>()) {}
Session::~Session() = default;

std::string Session::train(const Request& request) {
  std::string report;
  World& world = World::get();
  world.call("training or evaluating", details_of(request, world), [&] {
    SessionThreads* threads = state_->threads_for("train", request, world);
    report = threads != nullptr ? threads->train(*state_, request, notes)
                                : state_->train(request, world, notes);
  });
  return report;
}

Tensor Session::predict(const Request& request, const std::string& layer) {
  Tensor result;
  World& world = World::get();
  world.call("predicting", layer + details_of(request, world), [&] {
    SessionThreads* threads = state_->threads_for("predict", request, world);
    result = threads != nullptr ? threads->predict(*state_, request, layer)
                                : state_->predict(request, world, layer);
  });
  return result;
}

void Session::initialize(const Request& request, const std::string& layer) {
  World& world = World::get();
  world.call("initializing weights", request.experiment, [&] {
    CallContext context("describe", request, world, state_->engine);
    const Model model = model_for(context, context.open_data(request), layer);
    for (const auto& [name, weights] : model.weights().all()) {
      if (!state_->store.has(name))
        state_->store_to_change().fill(name, weights.type,
                                       initial_values(weights, trainer_stream(context.experiment)),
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
    CallContext context("describe", request, world, state_->engine);
    Snapshot snapshot = state_->store.snapshot();
    snapshot.experiment = as_text(context.experiment.root);
    snapshot.state["data"]["shapes"] = context.open_data(request).fields;
    snapshot.state["callbacks"]["notes"] = notes;
    replace_checkpoint(world.ranks(), folder, snapshot);
  });
}

std::string Session::load(const std::string& folder, const std::string& layer,
                          const Listener& listener) {
  Json found;
  World& world = World::get();
  world.call("loading a model", folder + layer, [&] {
    CallContext context("describe", {.listener = listener}, world, state_->engine);
    const auto checkpoint =
        Checkpoint::find(world.ranks(), folder, Checkpoint::Damaged::leave, context.notices);
    if (!checkpoint) reject("there is no saved model and no checkpoint in '{}'.", folder);
    context.call.print_notices();
    load_experiment(*checkpoint, context.experiment);
    const std::string end = prediction_or(layer, context.experiment);
    found = {{"layer", end},
             {"experiment", as_text(cut_down(context.experiment, end))},
             {"fields", fields_of(*checkpoint)}};
    HostVariables loaded;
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
    std::unique_ptr<Engine> no_engine;
    CallContext context("plan", request, World::alone(), no_engine);
    Job job(context.experiment, context.placement, context.options.job, context.notices);
    report = tilewise::plan(context.call, job);
  });
  return report;
}

std::string Session::outline(const Request& request, const std::string& layer) {
  std::unique_ptr<Engine> no_engine;
  CallContext context("describe", request, World::alone(), no_engine);
  const Data data = context.open_data(request);
  Json found = {{"samples", data.samplers.begin()->second.size()},
                {"fields", data.fields},
                {"orientation", data.orientation}};
  if (layer.empty()) return found.dump();
  const Model model = model_for(context, data, layer);
  found["trained"] = Json::array();
  for (const Weights* weights : model.weights().trained())
    found["trained"].push_back(weights->name());
  found["shape"] = model.facts(layer).outputs[0].shape;
  found["weights"] = Json::object();
  for (const auto& [name, weights] : model.weights().all())
    found["weights"][name] = weights.type.shape;
  return found.dump();
}

void predict_files(const std::vector<std::string>& flags, const Listener& listener) {
  World& world = World::get();
  world.call("predicting files", details_of({.flags = flags}, world), [&] {
    run_command(joined(Names{"predict"}, flags), world.ranks(), world.neighbours, world.place,
                [&](Console& console) {
                  console.on_line = [&](const std::string& line) {
                    if (listener.line) listener.line(line);
                  };
                  console.on_notice = listener.notice;
                  console.on_fraction = [&](const std::string& scan, double done) {
                    if (listener.poll) listener.poll();
                    if (listener.fraction) listener.fraction(scan, done);
                  };
                });
  });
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
