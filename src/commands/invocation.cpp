#include "commands/invocation.hpp"

#include <unistd.h>
#include <nlohmann/json.hpp>
#include "base/text.hpp"
#include "commands/planning.hpp"
#include "data/fingerprint.hpp"
#include "data/readers/reader.hpp"
#include "engine/host.hpp"
#include "io/checkpoint_folder.hpp"

namespace tilewise {

namespace {

/// A header may claim any size, and compiling for one that cannot fit would take minutes.
void require_room_for_a_sample(const Shape& shape, int ranks) {
  const Index host_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGE_SIZE);
  if (const Index share = entries(shape) / ranks * Index{sizeof(float)}; share > host_bytes) {
    reject(
        "a sample of {} takes {} on each of {} rank(s), but this host has {}. Check the files, "
        "crop them, or use more ranks.",
        format_shape(shape), format_bytes(share), ranks, format_bytes(host_bytes));
  }
}

}  // namespace

void Invocation::reserve_outputs(const Experiment& experiment) const {
  for (const std::string& path : options.files) outputs.protect(path);
  for (const proto::Reader& reader : experiment.root.data_reader().reader()) {
    for (const std::string& pattern : files_of(reader)) outputs.protect(pattern);
  }
  for (const proto::Weights& weights : experiment.root.model().weights())
    outputs.protect(weights.initializer().numpy_initializer().file());
  const JobSettings& job = options.job;
  for (const auto& folder : {job.checkpoint_folder, job.restart_folder, job.weights_folder}) {
    if (folder) protect_checkpoints(outputs, *folder);
  }
  const auto reserve = [&](const std::optional<std::string>& path, const std::string& flag,
                           std::string_view signature) {
    if (path && is_first()) outputs.reserve(*path, flag, signature);
  };
  const bool trains = options.command == "train";
  const bool plans = options.command == "plan";
  communicator.together([&] {
    if (trains || plans) reserve(options.report, "--report", "{\n \"ranks\": ");
    if (trains) reserve(options.trace, "--trace", R"({"displayTimeUnit": "ms", "traceEvents": [)");
    if (plans) reserve(options.dot, "--dot", "digraph plan {\n  node [shape=box, style=filled");
    if (!plans) reserve(options.write_experiment, "--write-experiment", "");
  });
}

void Invocation::print_notices(bool own) const {
  if (engine) {
    for (const std::string& line : engine->notices().take_new()) notices.add("{}", line);
  }
  const int trainer = population.index();
  for (const std::string& line : notices.take_new()) {
    if (is_first()) console.notice(line);
    if (trainer > 0 && communicator.rank() == 0 && own)
      console.notice(fmt::format("trainer {}: {}", trainer, line));
  }
}

Index Invocation::greatest(Index own) const {
  return static_cast<Index>(communicator.combine_all(static_cast<double>(own), Reduction::max));
}

Engine& Invocation::open_engine(const Model& model, int threads) const {
  const DeviceOptions devices = device_options(options, model, threads, notices);
  if (greatest(engine && engine->options() == devices ? 0 : 1) > 0) {
    engine.reset();
    engine = std::make_unique<Engine>(communicator, devices, place);
  }
  use_threads(threads);
  return *engine;
}

std::string Invocation::device_summary() const {
  const std::string gpu = engine->gpu_description();
  return (gpu.empty() ? "" : "  GPU: " + gpu) +
         (options.precision ? "  Precision: " + *options.precision : "");
}

ExecutionStrategy Invocation::agree_on_strategy(const Model& model,
                                                const std::vector<GraphRequest>& workload,
                                                const Data& data) const {
  const std::string outline = outline_of(data).dump();
  const std::string first = communicator.broadcast(outline);
  communicator.together([&] {
    if (outline != first)
      reject("rank 0 has the data {}, but rank {} has {}. Give all ranks the same.", first,
             communicator.rank(), outline);
  });
  const auto most_threads = static_cast<int>(greatest(engine->options().threads));
  PlannerOptions planning = planner_options(options, model, data, most_threads, notices);
  for (const auto& [name, shape] : data.fields) {
    if (!planning.memory_limit || !planning.allows_out_of_core || communicator.size() > 1)
      require_room_for_a_sample(shape, communicator.size());
  }
  planning.overhead = greatest(planning.overhead);
  CostEstimator estimator(model, engine->runtime().backends, workload, {most_threads});
  count_prefetch(options, data, estimator);
  std::string key = fmt::format(
      "{}{}{} {} {} {}", model.cache_key(), key_of(ExecutionStrategy{model.placement()}),
      planning.chooses_split, most_threads, estimator.prefetched, estimator.is_scattered);
  if (planning.memory_limit)
    key += fmt::format(" {} {} {}", *planning.memory_limit, planning.overhead,
                       planning.allows_out_of_core);
  for (const GraphRequest& request : workload) key += key_of(request);
  return engine->strategy(key, [&] {
    return choose_strategy(estimator, planning, [&](const ExecutionStrategy& some) {
      return greatest(estimator.planned_bytes(some, communicator.rank()));
    });
  });
}

int Invocation::io_threads(const Model& model, int threads) const {
  return options.io_threads.value_or(
      model.uses(Device::gpu) ? threads : static_cast<int>(ceil_div(threads, 8)));
}

}  // namespace tilewise
