#include "cli/commands.hpp"

#include <malloc.h>

#include <iostream>

#include "backend/cpu/cpu_backend.hpp"
#include "base/file.hpp"
#include "base/text.hpp"
#include "cli/arranging.hpp"
#include "cli/devices.hpp"
#include "cli/host.hpp"
#include "cli/overrides.hpp"
#include "device/toolkit.hpp"
#include "model/description.hpp"
#include "planner/presentation.hpp"
#include "train/report.hpp"
#include "train/trainer.hpp"

namespace tilewise {
namespace {

/// What every command works with.
struct Setting {
  const Options& options;
  Job& job;
  Communicator& communicator;
  Console& console;
  Notices& notices;

  bool is_first() const { return communicator.rank() == 0; }

  void require_outputs(std::initializer_list<std::optional<std::string>> paths) const {
    for (const auto& path : paths) {
      if (path && is_first()) require_writable(*path);
    }
  }

  void print_notices() const {
    if (!is_first()) return;
    for (const std::string& line : notices.take_new()) std::cerr << "notice: " + line + "\n";
  }
};

void write_trained_experiment(const Setting& setting, Runtime& runtime, const std::string& path) {
  const Model& model = setting.job.model;
  const auto values = [&](const Weights& weights) { return runtime.read(weights.name()); };
  if (setting.is_first()) {
    write_experiment(to_experiment(model, values), path);
  } else {
    for (const auto& [name, weights] : model.weights().all()) values(weights);
  }
}

void write_trace(const Setting& setting, const Trace& trace, const std::string& path) {
  if (!setting.is_first()) {
    trace.collect(nullptr);
    return;
  }
  write_file(path, [&](std::ostream& file) {
    trace.collect([&](std::string_view text) { file << text; });
  });
  if (trace.is_full())
    std::cerr << fmt::format("notice: the trace ends after {} events of each rank\n",
                             Trace::max_events);
}

void train(const Setting& setting, int threads, int place_on_host) {
  const auto& [options, job, communicator, console, notices] = setting;
  setting.require_outputs({options.report, options.write_experiment, options.trace});
  if (options.write_experiment) {
    Index bytes = 0;
    for (const auto& [name, weights] : job.model.weights().all())
      bytes += weights.size() * size_of(weights.type.dtype);
    require_room_for_values(bytes, *options.write_experiment);
  }
  const auto greatest = [&](Index own) {
    return static_cast<Index>(communicator.combine_all(static_cast<double>(own), Reduction::max));
  };
  Devices devices(options, job.model, threads, notices);
  devices.open(communicator, place_on_host);
  // All ranks must plan from the same figures, though their hosts may differ.
  const auto most_threads = static_cast<int>(greatest(threads));
  Brief brief = brief_of(options, job, most_threads, notices);
  brief.overhead = greatest(brief.overhead);
  const Survey survey(job.model, devices.backends(), job.workload(), {most_threads});
  const Arrangement arrangement = choose_arrangement(survey, brief, [&](const Arrangement& some) {
    return greatest(survey.planned_bytes(some, communicator.rank()));
  });

  Runtime runtime(devices.backends(), communicator, devices.gpu());
  runtime.poison = options.poison;
  Trainer trainer(job, arrangement, runtime, console);
  malloc_trim(0);  // What compiling has freed should not count beside the arena.
  // No rank gets past this unless all have set up.
  const Index planned_bytes = greatest(runtime.bytes());
  setting.print_notices();
  console.line(fmt::format(
      "Tilewise {}  Trainers: 1  Ranks: {} ({})  Threads per rank: {}  Memory per rank: {}{}",
      TILEWISE_VERSION, communicator.size(), summarize(arrangement, job.model), threads,
      format_bytes(planned_bytes), devices.summary()));
  if (options.verbose) console.line(describe(job.model));
  std::optional<Trace> trace;
  if (options.trace) runtime.trace = &trace.emplace(communicator);
  Profile profile;
  if (options.profile) runtime.profile = &profile;
  if (!options.exit_after_setup) trainer.run();
  if (runtime.gpu != nullptr) runtime.gpu->driver.finish();
  setting.print_notices();
  if (options.profile) console.line(profile.table(communicator));

  if (options.write_experiment)
    write_trained_experiment(setting, runtime, *options.write_experiment);
  if (options.trace && trace) write_trace(setting, *trace, *options.trace);
  if (options.report && setting.is_first()) {
    write_file(*options.report, format_report(trainer.history(), job.model.metrics(),
                                              communicator.size(), planned_bytes));
  }
}

/// For each architecture that the flags name, and each rank that the forecast looked at.
void compile_kernels(const Setting& setting, const Survey& survey, const Forecast& forecast) {
  const Arrangement& arrangement = forecast.arrangement;
  for (const int architecture : setting.options.architectures) {
    gpu::Compiler compiler(gpu::load_toolkit(), architecture, gpu::default_cache(),
                           setting.notices);
    for (const auto& [request, runs] : graphs_of(setting.job.workload(), arrangement.micro_batch)) {
      const SplitGraph split = survey.split_graph(arrangement, request);
      for (const auto& [rank, bytes] : forecast.peaks)
        gpu::precompile(compile(split, survey.backends, rank).kernels(Device::gpu), compiler);
    }
    const auto [kernels, compiled] = compiler.counts();
    setting.print_notices();
    setting.console.line(fmt::format("Kernels for sm_{}: {} compiled, {} in the cache already",
                                     architecture, compiled, kernels - compiled));
  }
}

void plan(const Setting& setting, int threads) {
  const auto& [options, job, communicator, console, notices] = setting;
  setting.require_outputs({options.report, options.dot});
  const Devices devices(options, job.model, threads, notices);
  const Brief brief = brief_of(options, job, threads, notices);
  const Survey survey(job.model, devices.backends(), job.workload(), {threads});
  const Forecast result = forecast(
      survey, choose_arrangement(survey, brief, std::bind_front(&Survey::peak_bytes, &survey)));
  setting.print_notices();
  if (options.verbose) console.line(describe(job.model));
  console.line(format_forecast(result, job.model, brief.overhead));
  if (!setting.is_first()) return;
  if (job.model.uses(Device::gpu)) compile_kernels(setting, survey, result);
  if (options.report)
    write_file(*options.report, forecast_as_json(result, job.model, brief.overhead));
  if (options.dot) write_file(*options.dot, forecast_as_dot(result, job.model));
}

void describe_job(const Setting& setting) {
  const std::optional<std::string>& path = setting.options.write_experiment;
  setting.require_outputs({path});
  setting.print_notices();
  setting.console.line(describe(setting.job.model));
  if (path && setting.is_first()) write_experiment(to_experiment(setting.job.model), *path);
}

}  // namespace

void run_command(const std::vector<std::string>& arguments, Communicator& communicator,
                 const std::vector<std::vector<int>>& neighbours, int place) {
  Notices notices;
  const Options options = parse_options(arguments, notices);
  Console console(
      communicator.rank() == 0 ? &std::cout : nullptr,
      options.progress.value_or(output_is_terminal() ? ProgressStyle::bar : ProgressStyle::lines));
  if (options.command.empty()) {
    console.line(options.text);
    return;
  }
  const Placement placement = placement_of(options, communicator.size());
  Experiment experiment;
  load_experiment(options, experiment);
  Job job(experiment, placement, options.gradient_check_limit, notices);
  const Setting setting{options, job, communicator, console, notices};
  if (options.command == "train") {
    train(setting, set_up_threads(neighbours, place, options.threads, job.model.uses(Device::gpu)),
          place);
  } else if (options.command == "plan") {
    plan(setting, threads_if_run_here(neighbours[place], placement.ranks, options.threads));
  } else {
    describe_job(setting);
  }
}

}  // namespace tilewise
