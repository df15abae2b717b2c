#include "cli/commands.hpp"

#include <cstdlib>
#include <iostream>

#include "backend/cpu/cpu_backend.hpp"
#include "base/file.hpp"
#include "base/text.hpp"
#include "cli/host.hpp"
#include "cli/overrides.hpp"
#include "model/description.hpp"
#include "train/report.hpp"
#include "train/trainer.hpp"

namespace tilewise {
namespace {

Placement placement_of(const Options& options, int ranks) {
  const char* tasks = std::getenv("SLURM_STEP_NUM_TASKS");
  if (ranks == 1 && tasks != nullptr && parse_integer(tasks) > 1 &&
      std::getenv("OMPI_COMM_WORLD_SIZE") == nullptr) {
    reject("srun started {} tasks, but MPI did not connect them. Try 'srun --mpi=pmix'.", tasks);
  }
  if (options.procs_per_trainer.value_or(ranks) != ranks) {
    refuse(fmt::format("--procs_per_trainer other than the job's {} rank(s)", ranks));
  }
  return {ranks, options.split ? std::optional(parse_split(*options.split, ranks)) : std::nullopt};
}

void print_notices(const Notices& notices, const Communicator& communicator) {
  if (communicator.rank() > 0) return;
  for (const std::string& line : notices.lines()) std::cerr << "notice: " + line + "\n";
}

std::string describe_split(const Job& job, const Placement& placement) {
  const bool has_strategies = std::ranges::any_of(
      job.model.wiring().layers,
      [](const WiredLayer& layer) { return layer.spec->has_parallel_strategy(); });
  if (has_strategies && !placement.split && placement.ranks > 1) return "as the layers ask";
  return format_mesh(placement.default_mesh());
}

void train(const Options& options, Job& job, const Placement& placement, int threads,
           Communicator& communicator, Console& console) {
  if (options.write_experiment) {
    Index bytes = 0;
    for (const auto& [name, weights] : job.model.weights().all())
      bytes += weights.size() * size_of(weights.type.dtype);
    require_room_for_values(bytes, *options.write_experiment);
  }
  const std::unique_ptr<Backend> backend = make_cpu_backend(threads);
  Runtime runtime(*backend, communicator);
  runtime.poison = options.poison;
  Trainer trainer(job, runtime, console);
  // No rank gets past this unless all have set up.
  const auto planned_bytes = static_cast<Index>(
      communicator.combine_all(static_cast<double>(runtime.bytes()), Reduction::max));
  console.line(fmt::format(
      "Tilewise {}  Trainers: 1  Ranks: {} ({})  Threads per rank: {}  Memory per rank: {}",
      TILEWISE_VERSION, placement.ranks, describe_split(job, placement), threads,
      format_bytes(planned_bytes)));
  if (options.verbose) console.line(describe(job.model));
  if (!options.exit_after_setup) trainer.run();

  if (communicator.rank() > 0) return;
  if (options.write_experiment) {
    const auto values = [&](const Weights& weights) {
      return runtime.variables.read(weights.name());
    };
    write_experiment(to_experiment(job.model, values), *options.write_experiment);
  }
  if (options.report) {
    write_file(*options.report, format_report(trainer.history(), job.model.metrics(),
                                              placement.ranks, planned_bytes));
  }
}

}  // namespace

void run_command(const std::vector<std::string>& arguments, Communicator& communicator,
                 const std::vector<std::vector<int>>& neighbours, int place) {
  Notices notices;
  const Options options = parse_options(arguments, notices);
  const bool is_first = communicator.rank() == 0;
  Console console(
      is_first ? &std::cout : nullptr,
      options.progress.value_or(output_is_terminal() ? ProgressStyle::bar : ProgressStyle::lines));
  if (options.command.empty()) {
    console.line(options.text);
    return;
  }

  const Placement placement = placement_of(options, communicator.size());
  Experiment experiment;
  load_experiment(options, experiment);
  Job job(experiment, placement, options.gradient_check_limit, notices);
  for (const auto& path : {options.report, options.write_experiment}) {
    if (path && is_first) require_writable(*path);
  }
  if (options.command == "train") {
    print_notices(notices, communicator);
    train(options, job, placement, set_up_threads(neighbours, place, options.threads), communicator,
          console);
    return;
  }
  if (options.report) notices.add("--report has no effect on describe");
  print_notices(notices, communicator);
  console.line(describe(job.model));
  if (options.write_experiment && is_first)
    write_experiment(to_experiment(job.model), *options.write_experiment);
}

}  // namespace tilewise
