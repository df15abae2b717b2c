#include "commands/commands.hpp"

#include <malloc.h>

#include <iostream>

#include "base/text.hpp"
#include "comm/launcher.hpp"
#include "commands/doctor.hpp"
#include "commands/overrides.hpp"
#include "commands/plan_formats.hpp"
#include "commands/planning.hpp"
#include "commands/predict.hpp"
#include "device/toolkit.hpp"
#include "engine/devices.hpp"
#include "engine/host.hpp"
#include "engine/thread_worlds.hpp"
#include "lbann/model/description.hpp"
#include "train/report.hpp"
#include "train/trainer.hpp"

namespace tilewise {
namespace {

void write_trained_experiment(const Invocation& call, const Model& model, Runtime& runtime,
                              const std::string& path) {
  const auto values = [&](const Weights& weights) { return runtime.read(weights.name()); };
  if (call.is_first()) {
    call.outputs.write(path, as_file(to_experiment(model, values), path));
  } else {
    for (const auto& [name, weights] : model.weights().all()) values(weights);
  }
}

void write_trace(const Invocation& call, const Trace& trace, const std::string& path) {
  if (!call.is_first()) {
    trace.collect(nullptr);
    return;
  }
  call.outputs.write(path, [&](std::ostream& file) {
    trace.collect([&](std::string_view text) { file << text; });
  });
  if (trace.is_full())
    call.console.notice(
        fmt::format("the trace ends after {} events of each rank", Trace::max_events));
}

/// For each architecture that the flags name, and each rank that the report looked at.
void compile_kernels(const Invocation& call, const Job& job, const CostEstimator& estimator,
                     const PlanReport& report) {
  const ExecutionStrategy& strategy = report.strategy;
  for (const int architecture : call.options.architectures) {
    gpu::Compiler compiler(gpu::load_toolkit(), architecture, call.notices);
    for (const auto& [request, runs] : graphs_of(job.workload(), strategy.micro_batch)) {
      const SplitGraph split = estimator.split_graph(strategy, request);
      for (const auto& [rank, bytes] : report.peaks)
        gpu::precompile(compile(split, estimator.backends, rank).kernels(Device::gpu), compiler);
    }
    call.print_notices();
    call.console.line(compiler.counts().describe(architecture));
  }
}

void describe_job(const Invocation& call, const Job& job) {
  job.data.check_samples(0, 1);
  const std::optional<std::string>& path = call.options.write_experiment;
  call.reserve_outputs(job.model.experiment());
  call.print_notices();
  call.console.line(describe(job.model));
  if (path && call.is_first()) call.outputs.write(*path, as_file(to_experiment(job.model), *path));
}

}  // namespace

std::string train(const Invocation& call, Job& job, Shards variables) {
  const auto& [options, communicator, console, notices, neighbours, place, population, outputs,
               engine] = call;
  const int threads =
      set_up_threads(neighbours, place, options.threads, job.model.uses(Device::gpu));
  call.reserve_outputs(job.model.experiment());
  if (options.write_experiment) {
    Index bytes = 0;
    for (const auto& [name, weights] : job.model.weights().all())
      bytes += weights.size() * size_of(weights.type.dtype);
    require_room_for_values(bytes, *options.write_experiment);
  }
  communicator.together([&] { job.data.check_samples(communicator.rank(), communicator.size()); });
  Runtime& runtime = call.open_engine(job.model, threads).runtime();
  const Index earlier_compilations = engine->compilations();
  const Index earlier_copies = runtime.variables.copied_bytes();
  const ExecutionStrategy strategy = call.agree_on_strategy(job.model, job.workload(), job.data);
  runtime.poison = options.poison;
  runtime.variables.offer(std::move(variables));
  Trainer trainer(job.training_setup(), strategy, *engine, call.io_threads(job.model, threads),
                  console, notices, population, outputs);
  malloc_trim(0);  // What compiling has freed should not count beside the arena.
  // No rank gets past this unless all have set up.
  const Index planned_bytes = call.greatest(runtime.bytes() + trainer.prefetch_bytes());
  call.print_notices(options.has_file_per_trainer);
  const int job_ranks = population.size() * communicator.size();
  const bool leads = population.index() == 0;
  if (leads) {
    console.line(fmt::format(
        "Tilewise {}  Trainers: {}  Ranks: {} ({})  Threads per rank: {}  Memory per rank: {}{}",
        TILEWISE_VERSION, population.size(), job_ranks, summarize(strategy, job.model), threads,
        format_bytes(planned_bytes), call.device_summary()));
    if (options.verbose) console.line(describe(job.model));
  }
  trainer.resume();
  call.print_notices(true);
  std::optional<Trace> trace;
  if (options.trace && leads) runtime.trace = &trace.emplace(communicator);
  Profile profile;
  if (options.profile && leads) runtime.profile = &profile;
  std::optional<Stopped> stop;
  try {
    if (!options.exit_after_setup) trainer.run();
  } catch (const Stopped& cause) {
    stop.emplace(cause);
  }
  if (runtime.gpu != nullptr) runtime.gpu->driver.finish();
  call.print_notices(true);
  if (leads && !stop) {
    if (options.profile) console.line(profile.table(communicator));
    if (options.write_experiment)
      write_trained_experiment(call, job.model, runtime, *options.write_experiment);
    if (options.trace && trace) write_trace(call, *trace, *options.trace);
  }
  const std::string report =
      format_report(trainer.history(), job.model.metrics(),
                    {job_ranks, planned_bytes, engine->compilations() - earlier_compilations,
                     runtime.variables.copied_bytes() - earlier_copies});
  try {
    if (options.report && call.is_first()) outputs.write(*options.report, report);
  } catch (const InputError& error) {
    if (stop) give_up("{} There is no report: {}", stop->what(), error.what());
    throw;
  }
  population.end(stop);
  return report;
}

std::string plan(const Invocation& call, Job& job) {
  const auto& [options, communicator, console, notices, neighbours, place, population, outputs,
               engine] = call;
  const int threads =
      threads_if_run_here(neighbours[place], job.model.placement().ranks, options.threads);
  call.reserve_outputs(job.model.experiment());
  const Devices devices(device_options(options, job.model, threads, notices));
  const PlannerOptions planning = planner_options(options, job.model, job.data, threads, notices);
  CostEstimator estimator(job.model, devices.backends(), job.workload(), {threads});
  count_prefetch(options, job.data, estimator);
  const PlanReport result =
      report_plan(job.model, estimator,
                  choose_strategy(estimator, planning,
                                  std::bind_front(&CostEstimator::peak_bytes, &estimator)));
  call.print_notices();
  if (options.verbose) console.line(describe(job.model));
  console.line(format_plan(result, job.model, planning.overhead));
  const std::string report = plan_as_json(result, job.model, planning.overhead);
  if (!call.is_first()) return report;
  if (job.model.uses(Device::gpu)) compile_kernels(call, job, estimator, result);
  if (options.report) outputs.write(*options.report, report);
  if (options.dot) outputs.write(*options.dot, plan_as_dot(result, job.model));
  return report;
}

void run_command(const std::vector<std::string>& arguments, Communicator& communicator,
                 const std::vector<std::vector<int>>& neighbours, int place,
                 const std::function<void(Console&)>& attach) {
  Notices notices;
  const Options options = parse_options(arguments, notices);
  if (const int ranks =
          options.command.empty() ? 1 : rank_threads_for(options, communicator.size());
      ranks > 1) {
    require_connected(communicator.size());
    return ThreadWorlds(ranks).run([&](World& own) {
      run_command(arguments, own.ranks(), own.neighbours, own.place, attach);
    });
  }
  const bool trains = options.command == "train";
  TrainerGroup population(
      communicator, trains ? ranks_per_trainer(options, communicator.size()) : communicator.size());
  const ProgressStyle style = options.progress.value_or(
      output_is_terminal() && population.size() == 1 ? ProgressStyle::bar : ProgressStyle::lines);
  Console console(population.own().rank() == 0 ? &std::cout : nullptr,
                  population.index() == 0 ? style : ProgressStyle::none);
  if (attach && communicator.rank() == 0) attach(console);
  if (options.command.empty()) {
    console.line(options.text);
    return;
  }
  require_connected(communicator.size());
  if (options.command == "doctor")
    return communicator.on_first_rank(
        [&] { doctor(options.device, communicator.size(), console); });
  const Placement placement = placement_of(options, communicator.size());
  OutputFiles outputs(options.overwrites, options.predict.keeps_backups ? &notices : nullptr);
  std::unique_ptr<Engine> engine;
  const Invocation call{options, population.own(), console, notices, neighbours,
                        place,   population,       outputs, engine};
  if (options.command == "predict") return predict(call, placement);
  Experiment experiment;
  experiment.trainer = population.index();
  experiment.trainers =
      trains ? population.size() : options.ranks.value_or(placement.ranks) / placement.ranks;
  load_experiment(options, experiment);
  Job job(experiment, placement, options.job, notices);
  if (trains) {
    train(call, job);
  } else if (options.command == "plan") {
    plan(call, job);
  } else {
    describe_job(call, job);
  }
}

}  // namespace tilewise
