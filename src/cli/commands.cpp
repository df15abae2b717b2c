#include "cli/commands.hpp"

#include <malloc.h>

#include <iostream>

#include "backend/cpu/cpu_backend.hpp"
#include "base/text.hpp"
#include "cli/arranging.hpp"
#include "cli/devices.hpp"
#include "cli/host.hpp"
#include "cli/overrides.hpp"
#include "cli/predicting.hpp"
#include "comm/launcher.hpp"
#include "device/toolkit.hpp"
#include "model/description.hpp"
#include "planner/presentation.hpp"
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

/// For each architecture that the flags name, and each rank that the forecast looked at.
void compile_kernels(const Invocation& call, const Job& job, const Survey& survey,
                     const Forecast& forecast) {
  const Arrangement& arrangement = forecast.arrangement;
  for (const int architecture : call.options.architectures) {
    gpu::Compiler compiler(gpu::load_toolkit(), architecture, gpu::default_cache(), call.notices);
    for (const auto& [request, runs] : graphs_of(job.workload(), arrangement.micro_batch)) {
      const SplitGraph split = survey.split_graph(arrangement, request);
      for (const auto& [rank, bytes] : forecast.peaks)
        gpu::precompile(compile(split, survey.backends, rank).kernels(Device::gpu), compiler);
    }
    const auto [kernels, compiled] = compiler.counts();
    call.print_notices();
    call.console.line(fmt::format("Kernels for sm_{}: {} compiled, {} in the cache already",
                                  architecture, compiled, kernels - compiled));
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

std::string train(const Invocation& call, Job& job) {
  const auto& [options, communicator, console, notices, neighbours, place, population, outputs] =
      call;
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
  Devices devices(options, job.model, threads, notices);
  devices.open(communicator, place);
  const Arrangement arrangement =
      call.agree_on_arrangement(job.model, devices, job.workload(), job.data, threads);

  Runtime runtime(devices.backends(), communicator, devices.gpu());
  runtime.poison = options.poison;
  Trainer trainer(job, arrangement, runtime, call.io_threads(job.model, threads), console, notices,
                  population, outputs);
  malloc_trim(0);  // What compiling has freed should not count beside the arena.
  // No rank gets past this unless all have set up.
  const Index planned_bytes = call.greatest(runtime.bytes() + trainer.prefetch_bytes());
  call.print_notices(options.has_file_per_trainer);
  const int job_ranks = population.size() * communicator.size();
  const bool leads = population.index() == 0;
  if (leads) {
    console.line(fmt::format(
        "Tilewise {}  Trainers: {}  Ranks: {} ({})  Threads per rank: {}  Memory per rank: {}{}",
        TILEWISE_VERSION, population.size(), job_ranks, summarize(arrangement, job.model), threads,
        format_bytes(planned_bytes), devices.summary()));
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
      format_report(trainer.history(), job.model.metrics(), job_ranks, planned_bytes);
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
  const auto& [options, communicator, console, notices, neighbours, place, population, outputs] =
      call;
  const int threads =
      threads_if_run_here(neighbours[place], job.model.placement().ranks, options.threads);
  call.reserve_outputs(job.model.experiment());
  const Devices devices(options, job.model, threads, notices);
  const Brief brief = brief_of(options, job.model, job.data, threads, notices);
  Survey survey(job.model, devices.backends(), job.workload(), {threads});
  count_prefetch(options, job.data, survey);
  const Forecast result = forecast(
      survey, choose_arrangement(survey, brief, std::bind_front(&Survey::peak_bytes, &survey)));
  call.print_notices();
  if (options.verbose) console.line(describe(job.model));
  console.line(format_forecast(result, job.model, brief.overhead));
  const std::string report = forecast_as_json(result, job.model, brief.overhead);
  if (!call.is_first()) return report;
  if (job.model.uses(Device::gpu)) compile_kernels(call, job, survey, result);
  if (options.report) outputs.write(*options.report, report);
  if (options.dot) outputs.write(*options.dot, forecast_as_dot(result, job.model));
  return report;
}

void run_command(const std::vector<std::string>& arguments, Communicator& communicator,
                 const std::vector<std::vector<int>>& neighbours, int place) {
  Notices notices;
  const Options options = parse_options(arguments, notices);
  const bool trains = options.command == "train";
  TrainerGroup population(
      communicator, trains ? ranks_per_trainer(options, communicator.size()) : communicator.size());
  const ProgressStyle style = options.progress.value_or(
      output_is_terminal() && population.size() == 1 ? ProgressStyle::bar : ProgressStyle::lines);
  Console console(population.own().rank() == 0 ? &std::cout : nullptr,
                  population.index() == 0 ? style : ProgressStyle::none);
  if (options.command.empty()) {
    console.line(options.text);
    return;
  }
  require_connected(communicator.size());
  const Placement placement = placement_of(options, communicator.size());
  OutputFiles outputs(options.overwrites);
  const Invocation call{options, population.own(), console, notices, neighbours,
                        place,   population,       outputs};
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
