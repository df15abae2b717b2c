#include "api/session_ranks.hpp"

#include "commands/commands.hpp"

namespace tilewise {
namespace {

/// A failure may leave messages in flight, so the engine does not outlive one.
template <class Body> auto run_on_engine(SessionRank& rank, const Body& body) {
  try {
    return body();
  } catch (...) {
    rank.prediction.reset();
    rank.engine.reset();
    throw;
  }
}

}  // namespace

std::string SessionRank::train(const Request& request, World& world, const std::string& notes) {
  prediction.reset();
  has_trained = false;
  CallContext context("train", request, world, engine);
  context.options.job.data.orientation = store.reader.volumes().orientation();
  Job job(context.experiment, context.placement, context.options.job, context.notices);
  job.data.held_bytes += store.bytes();
  auto own = std::make_unique<SessionCallback>(store, folders, job, notes, request.listener);
  SessionCallback& callback = *own;
  callback.meets_at_each_step = world.is_thread();
  callback.on_taking = [this] { has_trained = true; };
  job.callbacks.insert(job.callbacks.begin(), std::move(own));
  try {
    return run_on_engine(*this, [&] { return tilewise::train(context.call, job, store.shards()); });
  } catch (const Stopped& cause) {
    if (callback.was_interrupted) throw Interrupted(cause.what());
    throw;
  }
}

Tensor SessionRank::predict(const Request& request, World& world, const std::string& layer) {
  return run_on_engine(*this, [&] {
    if (!prediction || !prediction->is_for(request, layer))
      prediction = std::make_unique<Prediction>(request, layer, world, engine);
    return prediction->run(request, store);
  });
}

void SessionThreads::run(const Request& request, const Body& body) {
  Request quiet = request;
  quiet.listener = {};
  try {
    worlds_.run([&](World& world) {
      body(ranks_[world.place], world, world.place == 0 ? request : quiet);
    });
  } catch (...) {
    for (SessionRank& rank : ranks_) {
      rank.prediction.reset();
      rank.engine.reset();
    }
    throw;
  }
}

void SessionThreads::forget_prediction() {
  for (SessionRank& rank : ranks_) rank.prediction.reset();
}

void SessionThreads::take_variables(const SessionRank& own) {
  for (int rank = 0; rank < size(); ++rank) {
    ranks_[rank].store = own.store.for_rank(rank);
    ranks_[rank].folders = own.folders;
    ranks_[rank].has_trained = false;
  }
}

std::string SessionThreads::train(SessionRank& own, const Request& request,
                                  const std::string& notes) {
  const auto give_back = [&] {
    std::vector<HostVariables> stores;
    for (SessionRank& rank : ranks_) stores.push_back(std::exchange(rank.store, {}));
    if (!std::ranges::all_of(ranks_, &SessionRank::has_trained)) return;
    own.store = HostVariables::joined_from(stores);
    own.folders = ranks_[0].folders;
  };
  take_variables(own);
  std::string report;
  try {
    run(request, [&](SessionRank& rank, World& world, const Request& given) {
      std::string text = rank.train(given, world, notes);
      if (world.place == 0) report = std::move(text);
    });
  } catch (...) {
    give_back();
    throw;
  }
  give_back();
  return report;
}

Tensor SessionThreads::predict(const SessionRank& own, const Request& request,
                               const std::string& layer) {
  if (!ranks_[0].prediction) take_variables(own);
  Tensor result;
  run(request, [&](SessionRank& rank, World& world, const Request& given) {
    Tensor outputs = rank.predict(given, world, layer);
    if (world.place == 0) result = std::move(outputs);
  });
  return result;
}

}  // namespace tilewise
