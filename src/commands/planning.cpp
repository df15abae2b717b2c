#include "commands/planning.hpp"

#include "base/text.hpp"
#include "engine/host.hpp"

namespace tilewise {
namespace {

/// Code, libraries and MPI.
constexpr Index program_bytes = Index{72} << 20;
/// Graphs, plans and generated kernels, for each operation of the training graph.
constexpr Index operation_bytes = Index{5} << 10;
/// Stacks, and the matrix product's packing space.
constexpr Index thread_bytes = Index{2} << 20;
/// A guess at what CUDA and its libraries take of a GPU's memory.
constexpr Index gpu_library_bytes = Index{3} << 29;
constexpr Index trace_bytes = Index{128} << 20;

}  // namespace

int ranks_per_trainer(const Options& options, int job_ranks) {
  const int each = or_default(options.procs_per_trainer.value_or(0), job_ranks);
  if (each < 1 || job_ranks % each != 0)
    reject("--procs_per_trainer is {}, but the job has {} rank(s). Use a number that divides them.",
           each, job_ranks);
  return each;
}

int rank_threads_for(const Options& options, int job_ranks) {
  if (job_ranks > 1 || !options.split || options.command == "plan") return 1;
  if (options.split == "auto") return count_of(numa_nodes());
  const int ranks = parse_split(*options.split).ranks();
  if (ranks > max_threads)
    reject("--split={} needs {} ranks, but one process runs at most {}. Start it with mpirun.",
           *options.split, ranks, max_threads);
  return ranks;
}

Placement placement_of(const Options& options, int job_ranks) {
  Placement placement{.ranks = job_ranks,
                      .subgrids = options.subgrids,
                      .shards_all_weights = options.shards_weights,
                      .device = options.device,
                      .default_device = options.default_device.value_or(Device::cpu)};
  if (options.precision) placement.storage = DType::f32;
  if (options.precision == "fp16") placement.storage = DType::f16;
  if (options.precision == "bf16") placement.storage = DType::bf16;
  if (options.split && options.split != "auto") placement.split = parse_split(*options.split);
  const bool only_plans = options.command == "plan";
  if (only_plans)
    placement.ranks = options.ranks.value_or(
        placement.split ? placement.split->ranks() : options.procs_per_trainer.value_or(job_ranks));
  if (only_plans || options.command == "train")
    placement.ranks = ranks_per_trainer(options, placement.ranks);
  const int ranks = placement.ranks;
  if (options.split == "auto") placement.split = Mesh{.sample = ranks};
  if (const int needed = placement.default_mesh().ranks(); needed != ranks) {
    reject("--split={} needs {} ranks, but {} has {}. {}, or make the sizes multiply to {}.",
           options.split.value_or(""), needed, options.procs_per_trainer ? "a trainer" : "the job",
           ranks,
           only_plans ? fmt::format("Pass --ranks={}", needed)
                      : fmt::format("Start it with 'mpirun -n {}'", needed),
           ranks);
  }
  if (ranks % std::max(options.subgrids, 1) != 0) {
    reject(
        "{} rank(s) cannot form {} equal sub-grids. Make the ranks a multiple of --num-subgrids.",
        ranks, options.subgrids);
  }
  return placement;
}

DeviceOptions device_options(const Options& options, const Model& model, int threads,
                             Notices& notices) {
  using enum DeviceOptions::Transport;
  const bool is_tf32 = options.precision == "tf32";
  // PyTorch's convolutions use tf32 unless they are told not to.
  const bool is_imported =
      std::ranges::any_of(model.experiment().root.model().layer(), &proto::Layer::has_stored_graph);
  const DeviceOptions devices{.threads = threads,
                              .uses_cpu = model.uses(Device::cpu),
                              .uses_gpu = model.uses(Device::gpu),
                              .tf32 = {is_tf32 || (is_imported && !options.precision), is_tf32},
                              .exact_convolution = options.exact_convolution,
                              .tunes_convolutions = options.tunes_convolutions,
                              .uses_cuda_graphs = !options.no_gpu_graphs,
                              .transport = options.gpu_messages
                                               ? (options.gpu_messages == "nccl" ? nccl : mpi)
                                               : automatic};
  if (is_tf32 && devices.uses_cpu)
    notices.add("a CPU has no tf32, so layers on it compute in fp32");
  for (const auto& [is_set, flag] : {std::pair(options.gpu_messages.has_value(), "--gpu-messages"),
                                     {options.no_gpu_graphs, "--no-gpu-graphs"},
                                     {options.tunes_convolutions, "--tune-convolutions"},
                                     {!options.architectures.empty(), "--compile-for"}}) {
    if (is_set && !devices.uses_gpu)
      notices.add("{} has no effect, since no layer is on a GPU", flag);
  }
  return devices;
}

PlannerOptions planner_options(const Options& options, const Model& model, const Data& data,
                               int threads, Notices& notices) {
  const Experiment& experiment = model.experiment();
  const bool has_strategies = std::ranges::any_of(experiment.root.model().layer(), has_strategy);
  if (options.memory_limit) {
    const auto note = [&](std::string_view what) {
      notices.add("{} holds whole tensors on each rank, which --memory-limit does not cover", what);
    };
    if (model.algorithm().kfac) note("K-FAC");
    if (model.algorithm().ltfb) note("a tournament");
    if (options.write_experiment) note("--write-experiment");
    for_each_callback(experiment, [&](const proto::Callback& spec) {
      if (options.command != "predict" &&
          (spec.has_check_gradients() || spec.has_dump_gradients() || spec.has_dump_outputs() ||
           spec.has_dump_weights() || spec.has_dump_error_signals() ||
           spec.has_confusion_matrix() || spec.has_save_model() || spec.has_save_topk_models() ||
           spec.has_check_nan() || spec.has_check_small() || spec.has_ltfb() ||
           spec.has_replace_weights()))
        note(choice_of(spec).name);
    });
  }
  const Index on_host = program_bytes + model.operations() * operation_bytes +
                        threads * thread_bytes + (options.trace ? trace_bytes : 0) +
                        data.held_bytes + static_cast<Index>(experiment.root.SpaceUsedLong());
  return {.chooses_split =
              options.split ? options.split == "auto" : options.memory_limit && !has_strategies,
          .memory_limit = options.memory_limit,
          .overhead = model.uses(Device::gpu) ? gpu_library_bytes : on_host,
          // The first two show the steps of one rank. Samples from code exist whole.
          .allows_out_of_core = !options.trace && !options.profile && !data.is_scattered() &&
                                !options.job.data.loads_on_all_ranks && !model.uses(Device::gpu) &&
                                !model.algorithm().ltfb && model.placement().subgrids == 0};
}

void count_prefetch(const Options& options, const Data& data, CostEstimator& estimator) {
  estimator.is_scattered = data.is_scattered();
  if (options.io_threads != 0 || estimator.is_scattered) estimator.prefetched = data.slow_fields();
}

}  // namespace tilewise
